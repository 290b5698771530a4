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
import { boundName, changedWords, difference, foldUnchanged, linesOf, type Row } from "./difference";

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
}

function compareInOrder(listed: Pass[]): Snapshot[] {
  const scripts = listed.map(({ name, script }) => ({ name, lines: linesOf(script) }));
  return scripts.map((script, index) => {
    const before = scripts[index - 1];
    return { ...script, rows: before && difference(before.lines, script.lines) };
  });
}

export function PassesView() {
  const listed = passes.problem.value ? null : passes.current.value;
  const snapshots = useMemo(() => compareInOrder(listed ?? []), [listed]);
  const keys = useArrowKeys<HTMLElement>();
  const shown = snapshots.find(({ name }) => name === chosenPass.value) ?? snapshots[1] ?? snapshots[0];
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
          {before && mode.value !== "script" ? `Against ${before.name}` : count(shown.lines.length, "line")}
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

/** Scripts spell a tensor's name with underscores for whatever an identifier cannot hold. */
const spelling = (name: string) => name.replace(/[^\p{L}\p{N}]+/gu, "_").replace(/^_|_$/g, "");

function SnapshotListing({ snapshot }: { snapshot: Snapshot }) {
  const rows = useMemo(() => {
    if (snapshot.rows && mode.value === "diff") return snapshot.rows;
    if (snapshot.rows && mode.value === "changes") return foldUnchanged(snapshot.rows);
    return snapshot.lines.map((text, index): Row => ({ kind: "same", text, number: index + 1 }));
  }, [snapshot, mode.value]);
  const text = useMemo(() => rows.map((row) => row.text).join("\n"), [rows]);
  const tensors = useMemo(() => {
    const names = [...(plan.value?.tensors.keys() ?? [])];
    const bySpelling = new Map([
      ...names.map((name) => [spelling(name), name] as const),
      ...names.map((name) => [name, name] as const),
    ]);
    return rows.map((row) => bySpelling.get(boundName(row.text) ?? ""));
  }, [rows, plan.value]);
  const lights = tensors.map((name) => name && tensorLight(name));
  const width = String(snapshot.lines.length).length;

  return (
    <Listing
      label={`Script after ${snapshot.name}`}
      text={text}
      language="script"
      isWrapped={isWrapped.value}
      look={(line) => ({
        class: `row-${rows[line]?.kind} ${lights[line] ? `row-${lights[line]}` : ""}`,
        spans: rows[line] ? changedWords(rows[line]) : [],
      })}
      numberOf={(line) => `${String(rows[line]?.number ?? "").padStart(width)} ${SIGNS[rows[line]?.kind ?? "same"]}`}
      reveal={selection.value ? tensors.lastIndexOf(selection.value.tensor) : undefined}
      onCursor={(line) => tensors[line] && select({ tensor: tensors[line] })}
    />
  );
}
