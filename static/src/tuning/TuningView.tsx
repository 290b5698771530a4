import type { TuningJob, TuningReport } from "../api/reports";
import { JobChart } from "../charts/Chart";
import { count, formatSeconds } from "../format";
import { Figures } from "../parts/Figures";
import { OtherJobs, Progress } from "../parts/Progress";
import { Sentence } from "../parts/Sentence";
import { Funnel } from "./Funnel";
import { isTrials, isTuning, isTuningStale, startTuning, trials, tuningJob } from "./state";
import { TunedKernels } from "./TunedKernels";

export function TuningView() {
  const job = tuningJob.value;
  const report = job?.result;
  return (
    <div class="cards tuning-view">
      <section class="card" aria-label="Tuning">
        <Controls job={job} />
        <OtherJobs besides={[job]} />
        {job?.error && (
          <p class="callout failure message" role="alert">
            <Sentence text={job.error} />
          </p>
        )}
        {isTuningStale.value && (
          <p class="callout warning">
            The last tuning was of another plan, so its times no longer hold. Its winners do, wherever a kernel is
            unchanged.
          </p>
        )}
        {report && <Gains report={report} />}
        <p class="hint" role="status">
          {statusOf(job)}
        </p>
        {report?.notes.map((note) => (
          <p key={note} class="callout">
            <Sentence text={note} />
          </p>
        ))}
      </section>
      {job && report && report.before_seconds > 0 && (
        <>
          <section class="card">
            {/* Drawing takes a core from the kernels being timed, so it is done at most once a second. */}
            <JobChart kind="best-so-far" job={job.id} version={isTuning.value ? Math.floor(report.seconds) : -1} />
          </section>
          <TunedKernels kernels={report.kernels} />
        </>
      )}
      {report && report.kernels.length > 0 && <Funnel stages={report.stages} />}
      {job && report && report.before_seconds > 0 && (
        <section class="card">
          <JobChart kind="roofline" job={job.id} version={report.after_seconds} />
        </section>
      )}
    </div>
  );
}

function Controls({ job }: { job: TuningJob | null }) {
  function submit(event: Event) {
    event.preventDefault();
    startTuning();
  }
  return (
    <div class="tuning-controls">
      <form class="actions" onSubmit={submit}>
        <label class="field">
          Trials
          <input
            type="number"
            required
            min={1}
            defaultValue={trials.value}
            onInput={({ currentTarget: { valueAsNumber } }) => {
              if (isTrials(valueAsNumber)) trials.value = valueAsNumber;
            }}
          />
        </label>
        {/* Not `disabled`, which would drop the keyboard's focus. */}
        <button type="submit" class={isTuning.value ? "button" : "button primary"} aria-disabled={isTuning.value}>
          Tune
        </button>
      </form>
      {job && isTuning.value && <Progress job={job} />}
    </div>
  );
}

function Gains({ report }: { report: TuningReport }) {
  const { before_seconds: before, after_seconds: after } = report;
  if (!before) return null;
  const figures = [
    ["as fast", `${(before / after).toFixed(2)}×`],
    ["before", formatSeconds(before)],
    ["after", formatSeconds(after)],
    [report.trials === 1 ? "trial" : "trials", report.trials],
    ["spent", formatSeconds(report.seconds)],
  ] as const;
  return <Figures figures={figures} />;
}

function statusOf(job: TuningJob | null): string {
  if (!job) {
    return (
      "Tuning searches for faster schedules of this plan's kernels, and measures them on the server. " +
      "Trials are shared by each kernel's time. A winner is checked and stored, and later runs use it."
    );
  }
  if (isTuning.value) return "Each winner is stored as it is confirmed, so cancelling keeps it.";
  const ending = job.state === "done" ? "Finished." : job.state === "cancelled" ? "Cancelled." : "Stopped.";
  if (!job.result?.before_seconds) return `${ending} Nothing was measured.`;
  const winners = job.result.kernels.filter(({ trace }) => trace);
  if (winners.length === 0) return `${ending} No candidate was confirmed faster than its default schedule.`;
  const used = winners.filter(({ overridden_by }) => !overridden_by).length;
  const use = used
    ? `use the stored winner of ${count(used, "kernel")}`
    : "use no winner, since you chose other implementations";
  return `${ending} Later runs of this plan ${use}. Times are sums over those below.`;
}
