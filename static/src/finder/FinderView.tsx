import type { Job, SearchReport } from "../api/reports";
import { JobChart } from "../charts/Chart";
import { formatBytes, formatCapacity } from "../format";
import { Segmented } from "../parts/Segmented";
import { Sentence } from "../parts/Sentence";
import type { Plan } from "../plan/plan";
import { plan } from "../state/store";
import { BestPlan } from "./BestPlan";
import { FoundTable } from "./FoundTable";
import { LayoutFinder } from "./layouts/LayoutFinder";
import { Question } from "./Question";
import { chosenRules, findsRules, isStale, keepsRules, keptRules, memoryLimit, search, startSearch } from "./state";

const SEARCHES = [
  { value: false, label: "Layouts", title: "The degrees of parallelism, for training or serving" },
  { value: true, label: "Rules", title: "Each tensor's placement" },
];

export function FinderView() {
  if (!plan.value) return null;
  const isModel = plan.value.model !== null;
  return (
    <div class="report cards finder-view">
      {isModel && (
        <Segmented
          label="What to find"
          options={SEARCHES}
          value={findsRules.value}
          onChoose={(chosen) => {
            chosenRules.value = chosen;
          }}
        />
      )}
      {isModel && !findsRules.value ? <LayoutFinder /> : <RuleFinder plan={plan.value} />}
    </div>
  );
}

function RuleFinder({ plan }: { plan: Plan }) {
  const job = search.value;
  const report = job?.result;
  return (
    <>
      <Question plan={plan} />
      {isStale.value && (
        <p class="callout warning">
          The request or the question changed after the last search, so its figures no longer hold. Search again, or
          take the change back to see them.
        </p>
      )}
      {job && <Outcome job={job} />}
      {job && report && report.points.length > 0 && (
        <section class="card flush found-plans">
          <JobChart kind="search" job={job.id} version={report.seconds} />
          <FoundTable report={report} />
        </section>
      )}
    </>
  );
}

function Outcome({ job }: { job: Job<SearchReport> }) {
  const { result: report, error, state } = job;
  if (report?.refusal) return <NothingFits report={report} refusal={report.refusal} />;
  const hasBest = report && report.best !== null;
  return (
    <>
      {error && (
        <p class="callout failure message" role="alert">
          <Sentence text={error} />
        </p>
      )}
      {state === "cancelled" && !hasBest && (
        <p class="callout" role="status">
          Cancelled before a plan that fits was found.
        </p>
      )}
      {hasBest && <BestPlan report={report} index={report.best ?? 0} state={state} />}
    </>
  );
}

/** The least size of three digits that holds `bytes`. */
function roomFor(bytes: number): string {
  const step = 10 ** Math.max(0, String(Math.ceil(bytes)).length - 3);
  return formatCapacity(Math.ceil(bytes / step) * step);
}

function NothingFits({ report, refusal }: { report: SearchReport; refusal: string }) {
  const least = report.least_memory_bytes;
  function searchWithin(limit: string) {
    memoryLimit.value = limit;
    startSearch();
  }
  function searchFreely() {
    keepsRules.value = false;
    startSearch();
  }
  return (
    <section class="card" aria-label="Result">
      <h2 class="bad" aria-live="polite">
        Nothing fits in {formatCapacity(report.memory_limit)} ({formatBytes(report.memory_limit)})
      </h2>
      <p>
        <Sentence text={refusal} />
      </p>
      <div class="actions">
        {least !== null && (
          <button type="button" class="button" title={formatBytes(least)} onClick={() => searchWithin(roomFor(least))}>
            Search within {roomFor(least)}
          </button>
        )}
        {keptRules.value.length > 0 && (
          <button type="button" class="button" onClick={searchFreely}>
            Search without my rules
          </button>
        )}
      </div>
    </section>
  );
}
