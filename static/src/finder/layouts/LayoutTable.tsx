import type { FoundLayout } from "../../api/reports";
import { count, formatBytes, formatSeconds, formatShare, withCommas } from "../../format";
import { Sentence } from "../../parts/Sentence";
import { workloadOf } from "../../plan/workload";
import { budgetColumns } from "./Budget";
import { kind } from "./question";
import {
  checkLayout,
  compareLayout,
  editOf,
  exploreLayout,
  launchLayout,
  loadedLayout,
  loadLayout,
  nameOf,
  rivalOf,
} from "./ranking";

interface Column {
  heading: string;
  text: (row: FoundLayout) => string;
}

const speedOf = ({ totals }: FoundLayout) => totals.tokens_per_second ?? 0;
const time = (heading: string): Column => ({ heading, text: ({ totals }) => formatSeconds(totals.seconds) });
const SPEED: Column = { heading: "Tokens/s", text: (row) => withCommas(Math.round(speedOf(row))) };
const MEMORY: Column = { heading: "Memory", text: ({ totals }) => formatBytes(totals.peak_bytes) };
const MFU: Column = { heading: "MFU", text: ({ totals }) => formatShare(totals.mfu) };
const PROMPT: Column = { heading: "First token", text: (row) => formatSeconds(row.first_token_seconds ?? 0) };

const COLUMNS = {
  train: [SPEED, time("Step"), MFU, MEMORY],
  prefill: [SPEED, time("First token"), MFU, MEMORY],
  decode: [SPEED, PROMPT, time("Each token"), MEMORY],
};

/** What a layout sets besides its degrees. */
function settingsOf(row: FoundLayout): string {
  const edit = editOf(row);
  const { kind, microbatches, recompute } = workloadOf(edit);
  if (kind !== "train") return `batch of ${withCommas(new Map(edit.dims).get("batch") ?? 1)}`;
  return (
    count(microbatches, "microbatch", "microbatches") + (recompute === "none" ? "" : `, ${recompute} recomputation`)
  );
}

export function LayoutTable({ rows, devices }: { rows: FoundLayout[]; devices: number }) {
  const columns: Column[] = [
    ...COLUMNS[kind.value],
    ...budgetColumns(devices).map(({ heading, text }) => ({ heading, text: (row: FoundLayout) => text(speedOf(row)) })),
  ];
  return (
    <table class="data-table" aria-label="Layouts found">
      <thead>
        <tr>
          <th scope="col">Layout</th>
          {columns.map(({ heading }) => (
            <th key={heading} scope="col" class="number">
              {heading}
            </th>
          ))}
        </tr>
      </thead>
      {rows.map((row, index) => (
        <Row key={nameOf(row) + settingsOf(row)} row={row} index={index} columns={columns} hasRival={rows.length > 1} />
      ))}
    </table>
  );
}

interface RowProps {
  row: FoundLayout;
  index: number;
  columns: Column[];
  hasRival: boolean;
}

function Row({ row, index, columns, hasRival }: RowProps) {
  const isLoaded = index === loadedLayout.value;
  const action = (label: string, act: (index: number) => void, isMain = false) => (
    <button
      type="button"
      class={isMain ? "button small primary" : "button small"}
      onClick={(event) => {
        event.stopPropagation();
        act(index);
      }}
    >
      {label}
    </button>
  );
  return (
    // biome-ignore lint/a11y/useKeyWithClickEvents: the clicks of the row's first button arrive here too
    <tbody data-picks="true" data-light={isLoaded && "selected"} onClick={() => loadLayout(index)}>
      <tr>
        <td class="layout-name">
          <button type="button" aria-current={isLoaded}>
            <span class="rank">{index + 1}</span>
            <span>
              <code>{nameOf(row)}</code> <span class="muted">{settingsOf(row)}</span>
            </span>
          </button>
        </td>
        {columns.map(({ heading, text }) => (
          <td key={heading} class="number" data-heading={heading}>
            {text(row)}
          </td>
        ))}
      </tr>
      <tr>
        <td class="row-note" colSpan={columns.length + 1}>
          <div>
            <p>
              <Sentence text={row.why} />
            </p>
            <div class="actions">
              {action("Explore", exploreLayout)}
              {hasRival && action(`Compare with ${rivalOf(index) + 1}`, compareLayout)}
              {action("Check", checkLayout)}
              {action("Launch", launchLayout, index === Math.max(0, loadedLayout.value))}
            </div>
          </div>
        </td>
      </tr>
    </tbody>
  );
}
