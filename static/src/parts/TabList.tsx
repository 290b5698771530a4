import type { Signal } from "@preact/signals";
import { useLayoutEffect, useRef } from "preact/hooks";
import { pane } from "../state/store";

interface Props<Id extends string> {
  label: string;
  class: string;
  tabs: readonly Id[];
  current: Signal<Id>;
}

const STEPS = new Map([
  ["ArrowLeft", -1],
  ["ArrowRight", 1],
]);

/** Tabs that are one tab stop, with arrow keys between them. */
export function TabList<Id extends string>({ label, class: className, tabs, current }: Props<Id>) {
  const list = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    list.current?.querySelector('[aria-selected="true"]')?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }, [current.value, pane.value]);

  function onKeyDown(event: KeyboardEvent) {
    const step = STEPS.get(event.key);
    if (!step) return;
    const index = (tabs.indexOf(current.value) + step + tabs.length) % tabs.length;
    current.value = tabs[index] ?? current.value;
    (event.currentTarget as HTMLElement).querySelectorAll("button")[index]?.focus();
  }

  return (
    <div class={`tabs ${className}`} ref={list} role="tablist" aria-label={label} onKeyDown={onKeyDown}>
      {tabs.map((id) => (
        <button
          key={id}
          type="button"
          role="tab"
          aria-selected={id === current.value}
          tabIndex={id === current.value ? 0 : -1}
          onClick={() => {
            current.value = id;
          }}
        >
          {id.charAt(0).toUpperCase() + id.slice(1)}
        </button>
      ))}
    </div>
  );
}
