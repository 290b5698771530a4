import type { ComponentChildren } from "preact";
import { useRef, useState } from "preact/hooks";
import { withCommas } from "../format";
import { useDismissal } from "../parts/useDismissal";

interface Props {
  label: ComponentChildren;
  text: string;
  /** What the last edit did to it. */
  change?: number;
  format?: (value: number) => string;
  isMoreBetter?: boolean;
  isBad?: boolean;
  /** The heading of the panel that says where it comes from, which has the `children`. */
  title: string;
  children: ComponentChildren;
}

/** One figure of the bar. It is a button, so that a keyboard and a finger reach its panel too. */
export function Total({ label, text, change = 0, format = withCommas, isMoreBetter, isBad, title, children }: Props) {
  const [place, setPlace] = useState<DOMRect | null>(null);
  const root = useRef<HTMLDivElement>(null);
  const button = useRef<HTMLButtonElement>(null);
  const isOpen = place !== null;
  useDismissal(root, isOpen, (byEscape) => {
    setPlace(null);
    if (byEscape) button.current?.focus();
  });
  return (
    <div ref={root}>
      <button
        type="button"
        class="total"
        ref={button}
        aria-haspopup="dialog"
        aria-expanded={isOpen}
        onClick={(event) => setPlace(isOpen ? null : event.currentTarget.getBoundingClientRect())}
      >
        <span>
          <strong class={isBad ? "bad" : undefined}>{text}</strong>
          {Math.abs(change) > 1e-12 && (
            <span
              class="change"
              data-better={change > 0 === Boolean(isMoreBetter)}
              title="Change made by the last edit"
            >
              {change < 0 ? "−" : "+"}
              {format(Math.abs(change))}
            </span>
          )}
        </span>
        <span class="muted">{label}</span>
      </button>
      {isOpen && (
        <div
          class="total-source"
          role="dialog"
          aria-label={title}
          aria-live="polite"
          style={{ "--left": `${place.left}px`, "--top": `${place.top}px` }}
        >
          <h2>{title}</h2>
          {children}
        </div>
      )}
    </div>
  );
}
