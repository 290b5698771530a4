import type { RunJob } from "../api/reports";
import { JobChart } from "../charts/Chart";
import { OtherJobs, Progress } from "../parts/Progress";
import { Sentence } from "../parts/Sentence";
import { decodes, trains } from "../plan/workload";
import { isRunning, isRunStale, run, runDetails } from "../state/running";
import { request } from "../state/store";
import { Continuation } from "./Continuation";
import { ExpertLoads } from "./ExpertLoads";
import { Gradients } from "./Gradients";
import { KernelTimes } from "./KernelTimes";
import { Findings, NextTokens, Outputs, Timeline } from "./Report";
import { Setup } from "./Setup";
import { verdictOf } from "./verdict";

export function RunView() {
  const job = run.value?.job;
  const { text, tone } = job
    ? verdictOf(job)
    : { text: isRunStale.value ? "Changed since the last run" : "Check this plan by running it", tone: undefined };
  return (
    <div class="report cards run-view">
      <section class="card">
        <h2 class={tone} aria-live="polite">
          {text}
        </h2>
        {job ? (
          <JobState job={job} />
        ) : (
          <p class="muted">
            A run compiles the kernels, executes every device of the mesh on the server, and compares{" "}
            {trains(request.value)
              ? "the loss and every gradient"
              : decodes(request.value)
                ? "the logits of each new token"
                : "the outputs"}{" "}
            with those of the unsharded program.
          </p>
        )}
        {job && isRunning.value ? <Progress job={job} /> : <Setup hasRun={Boolean(job)} />}
        <OtherJobs besides={[job]} />
      </section>
      {job?.result?.generation && <Continuation generation={job.result.generation} />}
      {job?.result?.next_tokens && <NextTokens tokens={job.result.next_tokens} />}
      {job?.result?.losses && (
        <>
          <section class="card">
            <JobChart kind="losses" job={job.id} version={0} />
          </section>
          <Gradients gradients={job.result.outputs.slice(1)} />
        </>
      )}
      {job?.result?.expert_loads && <ExpertLoads loads={job.result.expert_loads} />}
      {job?.result && <Timeline id={job.id} />}
      {job?.result?.kernel_times?.kernels.length ? <KernelTimes times={job.result.kernel_times} /> : null}
      {job?.result && <Outputs id={job.id} outputs={job.result.outputs.slice(0, job.result.losses ? 1 : undefined)} />}
    </div>
  );
}

function JobState({ job }: { job: RunJob }) {
  const { shrunken } = runDetails.value;
  return (
    <>
      {shrunken && (
        <p class="callout warning">
          <strong>Not the model on screen.</strong> <Sentence text={shrunken} />
        </p>
      )}
      {job.error && (
        <p class="message">
          <Sentence text={job.error} />
        </p>
      )}
      {job.result && <Findings report={job.result} />}
    </>
  );
}
