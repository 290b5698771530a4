/** Following a job on the server, whatever its kind. */

import { Problem, pause, withToken } from "../api/client";
import type { Job } from "../api/reports";
import { api } from "../api/routes";
import { reportProblem } from "./store";

const POLL_MS = 250;

export const isActive = ({ state }: Job) => state === "queued" || state === "running";

/** Start a job, and report each state of it until it ends. A failure to ask ends it as `failed`. */
export async function follow<Result>(start: () => Promise<Job<Result>>, report: (job: Job<Result>) => void) {
  let job: Job<Result> = { id: "", state: "queued", progress: 0, stage: null, result: null, error: null };
  report(job);
  try {
    job = await withToken(start);
    report(job);
    while (isActive(job)) {
      await pause(POLL_MS);
      job = await poll(job);
      report(job);
    }
  } catch (error) {
    report({ ...job, state: "failed", error: Problem.from(error).message });
  }
}

/** A server that is too busy to answer is still running the job. */
async function poll<Result>(job: Job<Result>): Promise<Job<Result>> {
  try {
    return await withToken(() => api.job<Result>(job.id));
  } catch (error) {
    if (!Problem.from(error).isBusy) throw error;
    await pause(8 * POLL_MS);
    return job;
  }
}

export function cancelJob({ id }: Job): void {
  withToken(() => api.cancelJob(id)).catch(reportProblem);
}
