import { useEffect, useRef } from "preact/hooks";
import type { Job, LayoutsReport } from "../../api/reports";
import { JobChart } from "../../charts/Chart";
import { count, formatSeconds } from "../../format";
import { Sentence } from "../../parts/Sentence";
import { isActive } from "../../state/jobs";
import { BudgetFields } from "./Budget";
import { LayoutQuestion } from "./LayoutQuestion";
import { LayoutTable } from "./LayoutTable";
import { chosenFramework, devices, framework } from "./question";
import { isStale, ranking, startRanking } from "./ranking";

export function LayoutFinder() {
  const job = ranking.value;
  return (
    <>
      <LayoutQuestion />
      {isStale.value && (
        <p class="callout">
          The question changed after the last search. Search again, or take the change back to see its layouts.
        </p>
      )}
      {job?.error && <Refusal message={job.error} fewest={job.result?.fewest_devices ?? null} />}
      {job?.result?.layouts.length ? (
        <Found job={job} report={job.result} />
      ) : (
        job?.state === "cancelled" && (
          <p class="callout" role="status">
            Cancelled before a layout that fits was found.
          </p>
        )
      )}
    </>
  );
}

function Found({ job, report }: { job: Job; report: LayoutsReport }) {
  const where = count(report.devices, "device");
  const card = useRef<HTMLElement>(null);
  // On a small screen the first row arrives out of sight.
  useEffect(() => {
    card.current?.querySelector("tbody")?.scrollIntoView({ block: "nearest" });
  }, [job.id]);
  return (
    <>
      <section ref={card} class="card flush found-layouts" aria-label="Result">
        <header>
          <div class="spacer">
            <h2 aria-live="polite">{job.state === "done" ? `The fastest on ${where}` : "The fastest so far"}</h2>
            <p class="hint">
              {job.state === "cancelled" ? "Cancelled after" : isActive(job) ? "Searching for" : "Searched for"}{" "}
              {formatSeconds(report.seconds)}. Click a row to put it on screen.
            </p>
          </div>
          <BudgetFields />
        </header>
        <LayoutTable rows={report.layouts} devices={report.devices} />
      </section>
      {report.notes.map((note) => (
        <p key={note} class="callout">
          <Sentence text={note} />
        </p>
      ))}
      <section class="card flush found-plans">
        <JobChart kind="layouts" job={job.id} version={report.seconds} />
      </section>
    </>
  );
}

function Refusal({ message, fewest }: { message: string; fewest: number | null }) {
  function searchOn(enough: number) {
    devices.value = enough;
    startRanking();
  }
  function searchFreely() {
    chosenFramework.value = "";
    startRanking();
  }
  return (
    <section class="card" aria-label="Result">
      <h2 class="bad">{fewest ? "Nothing fits" : "No layout was found"}</h2>
      <p class="message" role="alert">
        <Sentence text={message} />
      </p>
      {(fewest || framework.value) && (
        <div class="actions">
          {fewest && (
            <button type="button" class="button primary" onClick={() => searchOn(fewest)}>
              Search on {count(fewest, "device")}
            </button>
          )}
          {framework.value && (
            <button type="button" class="button" onClick={searchFreely}>
              Search for any framework
            </button>
          )}
        </div>
      )}
    </section>
  );
}
