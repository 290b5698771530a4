import type { FoundPlan, Job, SearchReport } from "../api/reports";
import { atLeast, count, formatBytes, formatCapacity, formatChange, formatSeconds, formatSizes } from "../format";
import { Figures } from "../parts/Figures";
import { Dotted, Sentence } from "../parts/Sentence";
import { planning, request } from "../state/store";
import { isAnyMesh, keptRules, loadedIndex, loadFound } from "./state";

type Field = "seconds" | "peak_bytes" | "sent_bytes";

interface Props {
  report: SearchReport;
  index: number;
  state: Job["state"];
}

/** The fastest plan that fits: its figures against those of the plan on screen, and its rules. */
export function BestPlan({ report, index, state }: Props) {
  const best = report.points[index];
  if (!best) return null;
  const isLoaded = loadedIndex.value === index;
  const figure = (label: string, field: Field, format: (amount: number) => string) =>
    [
      label,
      <>
        {field === "seconds" ? atLeast(report, format(best[field])) : format(best[field])}
        {!isLoaded && <Change found={best} field={field} format={format} />}
      </>,
    ] as const;
  const figures = [
    figure("predicted", "seconds", formatSeconds),
    figure(`peak memory, of ${formatCapacity(report.memory_limit)}`, "peak_bytes", formatBytes),
    figure("sent per device", "sent_bytes", formatBytes),
    ["mesh", formatSizes(best.mesh) || "1 device"] as const,
  ];
  return (
    <section class="card best-plan" aria-label="Result">
      <div class="actions">
        <div class="spacer">
          <h2 aria-live="polite">{state === "done" ? "The fastest plan found" : "The fastest so far"}</h2>
          <p class="hint">
            {state === "cancelled" ? "Cancelled after" : "Searched for"} {formatSeconds(report.seconds)}.{" "}
            {isLoaded ? "Undo brings back what you had." : "Changes are against the plan on screen."}
          </p>
        </div>
        <button
          type="button"
          class={isLoaded ? "button" : "button primary"}
          aria-disabled={isLoaded}
          onClick={() => loadFound(index)}
        >
          {isLoaded ? "✓ On screen" : "Use this plan"}
        </button>
      </div>
      <Figures figures={figures} />
      {report.notes.map((note) => (
        <p key={note} class={report.stopped_on_time ? "callout warning" : "callout"}>
          <Sentence text={note} />
        </p>
      ))}
      <FoundRules found={best} isOpen={!isAnyMesh.value} />
    </section>
  );
}

interface ChangeProps {
  found: FoundPlan;
  field: Field;
  format: (amount: number) => string;
}

/** Against the plan on screen, once that has been planned. */
export function Change({ found, field, format }: ChangeProps) {
  const present = planning.current.value?.totals[field];
  if (present === undefined) return null;
  // Sums of the same times in another order differ in their last digits.
  const after = Math.abs(found[field] - present) <= 1e-9 * present ? present : found[field];
  return (
    <span class={after === present ? "change same" : "change"} data-better={after < present}>
      {formatChange(present, after, format)}
    </span>
  );
}

/** Where there are meshes to compare, the rules start folded, so that the plot is in sight. */
function FoundRules({ found: { shard }, isOpen }: { found: FoundPlan; isOpen: boolean }) {
  const own = keptRules.value.map((rule) => JSON.stringify(rule));
  if (shard.length === 0)
    return (
      <p>{request.value?.parallel && !isAnyMesh.value ? "No rule improves on the degrees." : "It needs no rules."}</p>
    );
  return (
    <details class="found-rules" open={isOpen}>
      <summary>{count(shard.length, "rule")}</summary>
      <ol>
        {shard.map((rule, index) => (
          <li key={index}>
            <code>
              <Dotted name={rule[0]} />
            </code>
            {own.includes(JSON.stringify(rule)) && <span class="hint">yours</span>}
            <code class="found-placement">{rule[1]}</code>
          </li>
        ))}
      </ol>
    </details>
  );
}
