/** Jobs on the server: the run of the present plan, and what it takes to follow any job. */

import { batch, computed, signal } from "@preact/signals";
import { api, Problem } from "../api/client";
import type { PlanRequest } from "../api/documents";
import { type JobOf, reports } from "../api/reports";
import { activityProblem, detail, pane, plan, request, run, tab } from "./store";
import { isText } from "./view";

const POLL_MS = 250;
/** Above these numbers of parameters, Run offers the shrunken model first. */
const MOST_RANDOM_PARAMETERS = 2e7;
const MOST_STORED_PARAMETERS = 1e9;

export const isActive = ({ state }: JobOf<unknown>) => state === "queued" || state === "running";

/** Start a job, and report each state of it until it ends. A failure to ask ends it as `failed`. */
export async function follow<Result>(start: () => Promise<JobOf<Result>>, report: (job: JobOf<Result>) => void) {
  let job: JobOf<Result> = { id: "", state: "queued", progress: 0, stage: null, result: null, error: null };
  report(job);
  try {
    job = await start();
    report(job);
    while (isActive(job)) {
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      job = await reports.job<Result>(job.id);
      report(job);
    }
  } catch (error) {
    report({ ...job, state: "failed", error: Problem.from(error).message });
  }
}

export function cancelJob({ id }: JobOf<unknown>): void {
  api.cancelJob(id).catch((error) => {
    activityProblem.value = Problem.from(error);
  });
}

export const prompt = detail("run.prompt", "", isText);

/** What the last run had besides its request: its prompt, and the description of a shrunken model that stood in. */
export const runDetails = signal<{ prompt?: string; shrunken?: string }>({});

export const isRunning = computed(() => run.value !== null && isActive(run.value.job));

/** A verdict holds only for the request that was run. The hardware profile changes predictions, not results. */
export const isRunStale = computed(() => {
  const [ran, present] = [run.value?.request, request.value].map((it) => JSON.stringify({ ...it, hardware: null }));
  return ran !== present;
});

export const shouldShrink = computed(() => {
  const model = plan.value?.model;
  return Boolean(model && model.parameters > (model.has_weights ? MOST_STORED_PARAMETERS : MOST_RANDOM_PARAMETERS));
});

/** The edit that puts the shrunken model in the real one's place. */
export function shrinking(): Partial<PlanRequest> {
  const shrunken = plan.value?.model?.shrunken;
  return shrunken ? { program: shrunken.program, dims: Object.entries(shrunken.dims) } : {};
}

/** Show the Run view, and start a run unless the user has to choose its size first. */
export async function startRun(): Promise<void> {
  batch(() => {
    tab.value = "run";
    pane.value = "view";
  });
  if (!shouldShrink.value) await runPlan({ isShrunken: false });
}

export async function runPlan({ isShrunken }: { isShrunken: boolean }): Promise<void> {
  const started = request.value;
  if (!started || isRunning.value) return;
  const model = plan.value?.model;
  const text = model?.takes_prompt && !isShrunken && prompt.value ? prompt.value : undefined;
  runDetails.value = { prompt: text, shrunken: isShrunken ? model?.shrunken.message : undefined };
  await follow(
    () => reports.startRun(isShrunken ? { ...started, ...shrinking() } : started, text),
    (job) => {
      run.value = { request: started, job };
    },
  );
}
