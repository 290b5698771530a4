import type { RunJob } from "../api/reports";
import { JobChart } from "../charts/Chart";
import { showLaunch } from "../finder/layouts/ranking";
import { formatSizes } from "../format";
import { OtherJobs, Progress } from "../parts/Progress";
import { Sentence } from "../parts/Sentence";
import { formatDegrees } from "../plan/degrees";
import { decodes, serves, trains, workloadOf } from "../plan/workload";
import { isRunning, isRunStale, run, runDetails } from "../state/running";
import { plan, request } from "../state/store";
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
  const hasLaunch = plan.value?.model && (trains(request.value) || serves(request.value));
  return (
    <div class="report cards run-view">
      <section class="card">
        <div class="actions">
          <h2 class={tone ? `spacer ${tone}` : "spacer"} aria-live="polite">
            {text}
          </h2>
          {hasLaunch && tone === "good" && (
            <button type="button" class="button primary" onClick={showLaunch}>
              Get its launch command
            </button>
          )}
        </div>
        <Subject />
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

const STEPS = {
  forward: "A forward pass",
  train: "A training step",
  prefill: "A prompt's prefill",
  decode: "Decoding",
};

/** A layout that Find only lists is not the one on screen, so this says which is. */
function Subject() {
  if (!request.value || !plan.value?.model) return null;
  const { parallel, mesh = [] } = request.value;
  const layout = parallel ? formatDegrees(parallel) : formatSizes(mesh);
  return (
    <p>
      {STEPS[workloadOf(request.value).kind ?? "forward"]} on {layout ? <code>{layout}</code> : "one device"}.
    </p>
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
