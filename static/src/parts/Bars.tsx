import type { ComponentChildren } from "preact";

interface Bar {
  label: ComponentChildren;
  /** Its length, from 0 to 1. */
  share: number;
  value: ComponentChildren;
  isMarked?: boolean;
}

export function Bars({ label, bars }: { label: string; bars: Bar[] }) {
  return (
    <ul class="bars" aria-label={label}>
      {bars.map((bar, index) => (
        <li key={index} data-marked={bar.isMarked}>
          <code>{bar.label}</code>
          <span class="bar" style={{ "--share": bar.share }} />
          <span class="bar-value">{bar.value}</span>
        </li>
      ))}
    </ul>
  );
}
