import type { ComponentChildren } from "preact";

/** A report's main figures in a row, each as its label and its value. */
export function Figures({ figures }: { figures: readonly (readonly [string, ComponentChildren])[] }) {
  return (
    <div class="figures">
      {figures.map(([label, value]) => (
        <div key={label} class="total">
          <strong>{value}</strong>
          <span class="muted">{label}</span>
        </div>
      ))}
    </div>
  );
}
