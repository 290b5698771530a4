/** Starting, following and cancelling a run. */

import { batch, computed } from "@preact/signals";
import { api, Problem } from "../api/client";
import type { Job } from "../api/documents";
import { activityProblem, pane, request, run, tab } from "./store";

const POLL_MS = 250;
const QUEUED: Job = { id: "", state: "queued", progress: 0, stage: null, result: null, error: null };

const isActive = (job: Job) => job.state === "queued" || job.state === "running";

export const isRunning = computed(() => run.value !== null && isActive(run.value.job));

/** A verdict holds only for the request that was run. The hardware profile changes predictions, not results. */
export const isRunStale = computed(() => {
  const [ran, present] = [run.value?.request, request.value].map((it) => JSON.stringify({ ...it, hardware: null }));
  return ran !== present;
});

export async function startRun(): Promise<void> {
  const started = request.value;
  batch(() => {
    tab.value = "run";
    pane.value = "view";
  });
  if (!started || isRunning.value) return;
  let job = QUEUED;
  run.value = { request: started, job };
  try {
    job = await api.startRun(started);
    run.value = { request: started, job };
    while (isActive(job)) {
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      job = await api.job(job.id);
      run.value = { request: started, job };
    }
  } catch (error) {
    run.value = { request: started, job: { ...job, state: "failed", error: Problem.from(error).message } };
  }
}

export function cancelRun(job: Job): void {
  api.cancelJob(job.id).catch((error) => {
    activityProblem.value = Problem.from(error);
  });
}
