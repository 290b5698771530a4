import { useLayoutEffect, useMemo } from "preact/hooks";
import { Segmented } from "../parts/Segmented";
import { useArrowKeys } from "../parts/useArrowKeys";
import type { Plan } from "../plan/plan";
import { detail, restoredSelection, selectedTensor, selection } from "../state/store";
import { isText } from "../state/view";
import { LaneRow, TransferLine } from "./LaneRow";
import { lanes, whyUnavailable } from "./places";
import { kindRows, programRows, type Row } from "./rows";

const GROUPINGS = [
  { value: "ops", label: "Ops" },
  { value: "kinds", label: "Op kinds" },
];

const grouping = detail("devices.rows", "ops", (stored) => GROUPINGS.some(({ value }) => value === stored));
const choices = detail<[string, boolean][]>(
  "devices.open",
  [],
  (stored) => Array.isArray(stored) && stored.every((pair) => Array.isArray(pair) && isText(pair[0])),
);

function choose(id: string, value: boolean): void {
  choices.value = [...new Map(choices.value).set(id, value)];
}

/** The regions of a row that is in just one in each layer. Rows for which this is equal are joined. */
function regionOf(row: Row | undefined): string | null {
  if (!row || "move" in row || !(row.isSingleOp || row.isOpen === false)) return null;
  const regions = new Set(row.ops.map(({ mesh, region }) => `${mesh} ${region}`));
  const isOnOneTarget = new Set(row.ops.map(({ device }) => device)).size === 1;
  return isOnOneTarget && regions.size <= Math.max(1, row.names.length) ? [...regions].join() : null;
}

/** Ops down and targets across. Ops of one region are joined by a bar. */
export function Lanes({ plan }: { plan: Plan }) {
  const keys = useArrowKeys<HTMLUListElement>();
  const rows = useMemo(
    () => (grouping.value === "kinds" ? kindRows(plan) : programRows(plan, new Map(choices.value))),
    [plan, grouping.value, choices.value],
  );
  const regions = useMemo(() => rows.map(regionOf), [rows]);

  // Open the next closed scope around the selection, until its op has a row.
  const revealed = useMemo(
    () => ({ isDone: selection.value === restoredSelection.value && choices.value.length > 0 }),
    [selection.value],
  );
  useLayoutEffect(() => {
    const op = selectedTensor.value;
    if (!op || revealed.isDone) return;
    const closed = rows.find((row) => "ops" in row && row.isOpen === false && row.ops.includes(op));
    if (closed) return choose(closed.id, true);
    revealed.isDone = true;
    keys.ref.current?.querySelector('[data-light="selected"]')?.scrollIntoView({ block: "nearest" });
  }, [revealed, rows]);

  return (
    <section class="card flush lanes" aria-label="Placement" style={{ "--lanes": lanes.value.length }}>
      <div class="lane-row lanes-heading">
        <Segmented
          label="Rows"
          options={GROUPINGS}
          value={grouping.value}
          onChoose={(value) => {
            grouping.value = value;
          }}
        />
        {lanes.value.map((lane) => (
          <span key={lane} class="lane-name" title={whyUnavailable(lane)}>
            <code>{lane}</code>
            {whyUnavailable(lane) && <span class="muted">absent</span>}
          </span>
        ))}
      </div>
      <ul {...keys}>
        {rows.map((row, index) => {
          if ("move" in row) return <TransferLine key={row.id} row={row} />;
          const joined = (other: number) => regions[index] !== null && regions[index] === regions[other];
          return (
            <LaneRow
              key={row.id}
              {...{ plan, row, choose }}
              joins={{ up: joined(index - 1), down: joined(index + 1) }}
            />
          );
        })}
      </ul>
      <p class="hint lanes-legend">
        <span>Click a cell to move a row there, and again to free it.</span>
        <span data-device-hue="mixed">
          <span class="spot" data-asked="true" /> asked for <span class="spot" /> follows its neighbours
        </span>
      </p>
    </section>
  );
}
