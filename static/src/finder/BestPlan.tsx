import type { Totals } from "../api/documents";
import type { FoundPlan, Job, SearchReport } from "../api/reports";
import { count, formatBytes, formatCapacity, formatChange, formatSeconds, formatSizes } from "../format";
import { Figures } from "../parts/Figures";
import { plan } from "../state/store";
import { isStale, loadedIndex, loadFound, search } from "./state";

const percent = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 2, roundingMode: "ceil" });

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
  const figure = (label: string, field: keyof Totals & keyof FoundPlan, format: (amount: number) => string) =>
    [
      label,
      <>
        {format(best[field])}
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
        <h2 class="spacer" aria-live="polite">
          {state === "done" ? "The fastest plan found" : "The fastest so far"}
        </h2>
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
      {best.stopped_on_time && (
        <p class="callout warning">
          Time ran out. This plan is at most {percent.format(best.gap)} slower than the best on its mesh, and a longer
          search may close that gap.
        </p>
      )}
      <FoundRules found={best} />
      <p class="hint">
        {state === "cancelled" ? "Cancelled after" : "Searched for"} {formatSeconds(report.seconds)}.{" "}
        {isLoaded ? "Undo brings back what you had." : !isStale.value && "Changes are against the plan on screen."}
      </p>
    </section>
  );
}

interface ChangeProps {
  found: FoundPlan;
  field: keyof Totals & keyof FoundPlan;
  format: (amount: number) => string;
}

/** Against the plan on screen, unless that is of something else by now. */
export function Change({ found, field, format }: ChangeProps) {
  const present = plan.value?.totals[field];
  if (present === undefined || isStale.value) return null;
  // Sums of the same times in another order differ in their last digits.
  const after = Math.abs(found[field] - present) <= 1e-9 * present ? present : found[field];
  return (
    <span class={after === present ? "change same" : "change"} data-better={after < present}>
      {formatChange(present, after, format)}
    </span>
  );
}

function FoundRules({ found: { shard } }: { found: FoundPlan }) {
  const own = search.value?.keptRules.map((rule) => JSON.stringify(rule)) ?? [];
  if (shard.length === 0) return <p>It needs no rules.</p>;
  return (
    <div class="found-rules">
      <h3 class="eyebrow">{count(shard.length, "rule")}</h3>
      <ol>
        {shard.map((rule, index) => (
          <li key={index}>
            <code title={rule[0]}>{rule[0]}</code>
            {own.includes(JSON.stringify(rule)) && <span class="hint">yours</span>}
            <code class="found-placement">{rule[1]}</code>
          </li>
        ))}
      </ol>
    </div>
  );
}
