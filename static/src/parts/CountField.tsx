interface CountProps {
  /** The words around the number. */
  before: string;
  after: string;
  value: number;
  target: { value: number | null };
}

/** A whole number from 1 up, within a phrase. */
export function CountField({ before, after, value, target }: CountProps) {
  return (
    <label class="field">
      <span class="muted">{before}</span>
      <input
        type="number"
        required
        min={1}
        defaultValue={value}
        onInput={({ currentTarget }) => {
          if (currentTarget.validity.valid) target.value = currentTarget.valueAsNumber;
        }}
      />
      <span class="muted">{after}</span>
    </label>
  );
}
