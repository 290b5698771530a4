import { useState } from "preact/hooks";
import { count, withCommas } from "../format";
import { fittingCounts } from "../plan/meshAxes";

interface Props {
  size: number;
  /** How many things the axis has that a split keeps whole. Undefined until the server has said. */
  units: number | undefined;
  /** Over how many devices it is split now. */
  present?: number;
  onChoose: (devices: number) => void;
}

/** The numbers of devices that split an axis evenly, and a field for any other. */
export function DeviceCounts({ size, units, present, onChoose }: Props) {
  const [text, setText] = useState("");
  function submit(event: Event) {
    event.preventDefault();
    onChoose(Number(text));
  }
  const counts = units === undefined ? [] : fittingCounts(units);
  return (
    <form class="device-counts" onSubmit={submit}>
      <fieldset class="axis-choices" aria-label="Split over">
        <span>Split over</span>
        {counts.map((devices) => (
          <button
            key={devices}
            type="button"
            aria-label={`${devices} devices`}
            aria-pressed={devices === present}
            onClick={() => onChoose(devices)}
          >
            {devices}
          </button>
        ))}
        <input
          type="number"
          aria-label="Another number of devices"
          title="Type a number and press Enter"
          placeholder="other"
          required
          min={2}
          value={text}
          onInput={(event) => setText(event.currentTarget.value)}
        />
        {text ? <button type="submit">Go</button> : <span>devices</span>}
      </fieldset>
      {units !== undefined && units < size && (
        <p class="hint">
          It holds {count(units, "head or block", "heads or blocks")}
          {size % units === 0 && ` of ${withCommas(size / units)}`}, which a split keeps whole.
        </p>
      )}
    </form>
  );
}
