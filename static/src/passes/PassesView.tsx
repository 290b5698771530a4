import { useLayoutEffect, useMemo } from "preact/hooks";
import type { Pass } from "../api/documents";
import { count } from "../format";
import { Awaited } from "../parts/Awaited";
import { Listing } from "../parts/Listing";
import { tensorLight } from "../parts/picking";
import { Segmented } from "../parts/Segmented";
import { useArrowKeys } from "../parts/useArrowKeys";
import { detail, passes, plan, select, selection } from "../state/store";
import { isText } from "../state/view";
import { changedWords, difference, foldUnchanged, linesOf, type Row } from "./difference";
import { ownersOf, tensorFinder } from "./owners";

const MODES = [
  { value: "changes", label: "Changes" },
  { value: "diff", label: "Full diff" },
  { value: "script", label: "Script" },
];
const SIGNS = { same: " ", added: "+", removed: "−", fold: " " };

const chosenPass = detail<string | null>("passes.name", null, isText);
const mode = detail("passes.mode", "changes", (stored) => MODES.some(({ value }) => value === stored));

const isWrapped = detail("passes.wrap", true, (stored) => typeof stored === "boolean");

interface Snapshot {
  name: string;
  lines: string[];
  /** Against the snapshot before. The first has none. */
  rows?: Row[];
  tensorOf: (row: Row) => string | undefined;
  /** Whether a row changes a tensor of the program, and not its heading or a loop nest above it. */
  isRealChange: (row: Row) => boolean;
}

function compareInOrder(listed: Pass[], names: string[]): Snapshot[] {
  const find = tensorFinder(names);
  const scripts = listed.map(({ name, script }) => {
    const lines = linesOf(script);
    return { name, lines, owners: ownersOf(lines, find), main: lines.findIndex((line) => /^\s*def main\(/.test(line)) };
  });
  return scripts.map(({ name, lines, owners, main }, index) => {
    const before = scripts[index - 1];
    const tensorOf = ({ number, formerNumber = 0 }: Row) =>
      number ? owners[number - 1] : before?.owners[formerNumber - 1];
    const isRealChange = (row: Row) => row.kind === "added" && (row.number ?? 0) > main && tensorOf(row) !== undefined;
    return { name, lines, rows: before && difference(before.lines, lines), tensorOf, isRealChange };
  });
}

export function PassesView() {
  const listed = passes.problem.value ? null : passes.current.value;
  const snapshots = useMemo(() => compareInOrder(listed ?? [], [...(plan.value?.tensors.keys() ?? [])]), [listed]);
  const keys = useArrowKeys<HTMLElement>();
  const shown =
    snapshots.find(({ name }) => name === chosenPass.value) ??
    snapshots.find(({ rows, isRealChange }) => rows?.some(isRealChange)) ??
    snapshots[0];
  useLayoutEffect(() => {
    keys.ref.current?.querySelector('[aria-current="true"]')?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }, [shown?.name]);
  if (!shown) return <Awaited source={passes} message="Printing the passes…" />;
  const before = snapshots[snapshots.indexOf(shown) - 1];
  return (
    <div class="report passes-view">
      <nav aria-label="Passes" {...keys}>
        {snapshots.map((snapshot) => (
          <button
            key={snapshot.name}
            type="button"
            class="option"
            data-stop
            aria-current={snapshot === shown}
            onClick={() => {
              chosenPass.value = snapshot.name;
            }}
          >
            <strong>{snapshot.name}</strong>
            <Tally snapshot={snapshot} />
          </button>
        ))}
      </nav>
      <div class="report-bar">
        {plan.value && plan.value.workload.kind !== "forward" && <strong>The forward pass alone</strong>}
        <Segmented
          label="Show"
          options={MODES.map((option) => ({ ...option, isDisabled: !before && option.value !== "script" }))}
          value={before ? mode.value : "script"}
          onChoose={(value) => {
            mode.value = value;
          }}
        />
        <span class="hint extra">
          {before && mode.value !== "script"
            ? `Against ${before.name}, without comments`
            : count(shown.lines.length, "line")}
        </span>
        <label class="field wrap-lines extra">
          <input
            type="checkbox"
            checked={isWrapped.value}
            onChange={() => {
              isWrapped.value = !isWrapped.value;
            }}
          />
          Wrap
        </label>
      </div>
      <SnapshotListing snapshot={shown} />
    </div>
  );
}

function Tally({ snapshot: { lines, rows } }: { snapshot: Snapshot }) {
  const [added, removed] = ["added", "removed"].map((wanted) => rows?.filter(({ kind }) => kind === wanted).length);
  if (!added && !removed) return <span class="muted">{rows ? "no change" : count(lines.length, "line")}</span>;
  return (
    <span class="tally">
      <span class="good">+{added}</span> <span class="bad">−{removed}</span>
    </span>
  );
}

function SnapshotListing({ snapshot }: { snapshot: Snapshot }) {
  const rows = useMemo(() => {
    if (snapshot.rows && mode.value === "diff") return snapshot.rows;
    if (snapshot.rows && mode.value === "changes") return foldUnchanged(snapshot.rows);
    return snapshot.lines.map((text, index): Row => ({ kind: "same", text, number: index + 1 }));
  }, [snapshot, mode.value]);
  const text = useMemo(() => rows.map((row) => row.text).join("\n"), [rows]);
  const tensors = useMemo(() => rows.map(snapshot.tensorOf), [rows]);
  const firstChange = useMemo(() => rows.findIndex(snapshot.isRealChange), [rows]);
  const selectedLine = selection.value ? tensors.lastIndexOf(selection.value.tensor) : -1;
  const width = String(snapshot.lines.length).length;

  const lights = tensors.map((name) => name && tensorLight(name));
  const classOf = (line: number) =>
    [rows[line]?.kind, tensors[line] && "linked", lights[line]].flatMap((it) => (it ? `row-${it}` : [])).join(" ");

  return (
    <Listing
      label={`Script after ${snapshot.name}`}
      text={text}
      language="script"
      isWrapped={isWrapped.value}
      look={(line) => ({ class: classOf(line), spans: rows[line] ? changedWords(rows[line]) : [] })}
      numberOf={(line) => `${String(rows[line]?.number ?? "").padStart(width)} ${SIGNS[rows[line]?.kind ?? "same"]}`}
      reveal={selectedLine < 0 ? firstChange : selectedLine}
      onCursor={(line) => tensors[line] && select({ tensor: tensors[line] })}
    />
  );
}
