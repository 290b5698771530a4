import type { ComponentChildren } from "preact";

interface Option<Value> {
  value: Value;
  label: ComponentChildren;
  title?: string;
  isDisabled?: boolean;
}

interface Props<Value> {
  label: string;
  options: readonly Option<Value>[];
  value: Value | undefined;
  onChoose: (value: Value) => void;
  /** Whether the options are names from the program or the compiler. */
  isCode?: boolean;
}

/** A row of buttons, of which one is pressed. */
export function Segmented<Value>({ label, options, value, onChoose, isCode }: Props<Value>) {
  return (
    <fieldset class={isCode ? "segmented" : "segmented words"} aria-label={label}>
      {options.map((option, index) => (
        <button
          key={index}
          type="button"
          title={option.title}
          disabled={option.isDisabled}
          aria-pressed={option.value === value}
          onClick={() => onChoose(option.value)}
        >
          {option.label}
        </button>
      ))}
    </fieldset>
  );
}
