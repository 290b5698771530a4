/** Following a job on the server, whatever its kind. */

import { Problem, pause, withToken } from "../api/client";
import type { Job } from "../api/reports";
import { api } from "../api/routes";
import { reportProblem } from "./store";

const POLL_MS = 250;

export const isActive = ({ state }: Job) => state === "queued" || state === "running";

/** What stands for a job until the server has described it. */
export function awaitedJob<Result>(id = ""): Job<Result> {
  return { id, state: "queued", progress: 0, stage: null, result: null, error: null };
}

/** Start a job, and report each state of it until it ends. A failure to start it, or a refusal, ends it as `failed`. */
export async function follow<Result>(start: () => Promise<Job<Result>>, report: (job: Job<Result>) => void) {
  let job = awaitedJob<Result>();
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

/** The job goes on when the server is busy or a question is broken off, as it is by the network or by a reload. */
async function poll<Result>(job: Job<Result>): Promise<Job<Result>> {
  try {
    return await withToken(() => api.job<Result>(job.id));
  } catch (error) {
    if (error instanceof Problem && !error.isTransient) throw error;
    await pause(4 * POLL_MS);
    return { ...job, stage: "Waiting for the server" };
  }
}

export function cancelJob({ id }: Job): void {
  withToken(() => api.cancelJob(id)).catch(reportProblem);
}
