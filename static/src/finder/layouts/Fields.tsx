import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { Pairs } from "../../api/documents";

/** A control below its label. */
export function Labelled({ label, children }: { label: string; children: ComponentChildren }) {
  return (
    // biome-ignore lint/a11y/noLabelWithoutControl: the control is among the children
    <label class="labelled">
      <span class="muted">{label}</span>
      {children}
    </label>
  );
}

interface NumberProps {
  label: string;
  target: { value: number | null };
  /** With it, the field takes fractions and may be left empty. */
  placeholder?: string;
}

/** What is typed stays as it is until the value changes for another reason. */
export function NumberField({ label, target, placeholder }: NumberProps) {
  const input = useRef<HTMLInputElement>(null);
  const { value } = target;
  useLayoutEffect(() => {
    const field = input.current;
    if (field && (field.valueAsNumber || null) !== value) field.value = String(value ?? "");
  }, [value]);
  return (
    <Labelled label={label}>
      <input
        ref={input}
        type="number"
        placeholder={placeholder}
        {...(placeholder ? { min: 0.001, step: "any" } : { min: 1, required: true })}
        onInput={({ currentTarget }) => {
          if (currentTarget.validity.valid) target.value = currentTarget.valueAsNumber || null;
          else if (placeholder) target.value = null;
        }}
      />
    </Labelled>
  );
}

interface ChoiceProps {
  label: string;
  options: Pairs<string>;
  value: string;
  onChoose: (value: string) => void;
}

export function ChoiceField({ label, options, value, onChoose }: ChoiceProps) {
  return (
    <Labelled label={label}>
      <select aria-label={label} value={value} onChange={(event) => onChoose(event.currentTarget.value)}>
        {options.map(([id, name]) => (
          <option key={id} value={id}>
            {name}
          </option>
        ))}
      </select>
    </Labelled>
  );
}
