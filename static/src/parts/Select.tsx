import type { Pairs } from "../api/documents";

interface Props {
  label: string;
  options: Pairs<string>;
  value: string;
  onChange: (value: string) => void;
  /** Where room is short, only the label shows. */
  isBare?: boolean;
}

/** A native select, laid invisibly over a button so that it looks like its neighbours. */
export function Select({ label, options, value, onChange, isBare }: Props) {
  function choose({ currentTarget: select }: { currentTarget: HTMLSelectElement }) {
    const chosen = select.value;
    select.value = value; // an option may be an action, which leaves the value as it was
    onChange(chosen);
  }
  return (
    <span class="button menu choice" data-name={label}>
      <span class={isBare ? undefined : "muted"}>{label}</span>
      {!isBare && <span class="value">{new Map(options).get(value) ?? value}</span>}
      <select aria-label={label} value={value} onChange={choose}>
        {options.map(([id, name]) => (
          <option key={id} value={id}>
            {name}
          </option>
        ))}
      </select>
    </span>
  );
}
