import { type Signal, useSignal } from "@preact/signals";
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { useDismissal } from "./useDismissal";

interface Props {
  label: string;
  value?: string;
  /** An action's button has no arrow, and its panel hangs from the right. */
  isAction?: boolean;
  /** For a panel that something else may open too. */
  shown?: Signal<boolean>;
  children: (close: () => void) => ComponentChildren;
}

/** A button with a panel under it, which closes on Escape and on a click or focus elsewhere. */
export function Popover({ label, value, isAction, shown, children }: Props) {
  const own = useSignal(false);
  const state = shown ?? own;
  const isOpen = state.value;
  const setOpen = (wanted: boolean) => {
    state.value = wanted;
  };
  const root = useRef<HTMLDivElement>(null);
  const button = useRef<HTMLButtonElement>(null);

  function close() {
    setOpen(false);
    button.current?.focus();
  }

  useDismissal(root, isOpen, (byEscape) => (byEscape ? close() : setOpen(false)));
  useLayoutEffect(() => {
    const field = root.current?.querySelector<HTMLInputElement>("input[data-first]");
    field?.focus();
    field?.select();
  }, [isOpen]);

  return (
    <div class="popover" data-name={label} data-action={isAction} ref={root}>
      <button
        type="button"
        class={isAction ? "button" : "button menu"}
        ref={button}
        aria-haspopup="dialog"
        aria-expanded={isOpen}
        onClick={() => setOpen(!isOpen)}
      >
        <span class={value ? "muted" : undefined}>{label}</span> {value && <span class="value">{value}</span>}
      </button>
      {isOpen && (
        <div class="panel" role="dialog" aria-label={label}>
          {children(close)}
        </div>
      )}
    </div>
  );
}
