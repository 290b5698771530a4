/** The tuning job, which outlives a reload while it runs. */

import { batch, computed, signal } from "@preact/signals";
import type { TuningJob } from "../api/reports";
import { api } from "../api/routes";
import { toWire } from "../api/wire";
import { recordsVersion } from "../kernels/state";
import { awaitedJob, follow, isActive } from "../state/jobs";
import { recall, remember } from "../state/storage";
import { detail, plannedRequest } from "../state/store";
import { isText } from "../state/view";

/** The server has the upper limit, and names it in its refusal. */
export const isTrials = (value: unknown) => Number.isSafeInteger(value) && Number(value) >= 1;
export const trials = detail("tuning.trials", 64, isTrials);
export const isTuningShown = detail("tuning.shown", false, (stored) => typeof stored === "boolean");

/** Tuning starts from each kernel's default schedule, whatever `strategies` chose. */
const presentSubject = computed(
  () =>
    plannedRequest.value && JSON.stringify(toWire({ ...plannedRequest.value, strategies: {}, hardware: undefined })),
);
const latest = signal<{ subject: string; job: TuningJob } | null>(null);

export const tuningJob = computed(() => latest.value?.job ?? null);
export const isTuning = computed(() => tuningJob.value !== null && isActive(tuningJob.value));
export const isTuningStale = computed(() => latest.value !== null && latest.value.subject !== presentSubject.value);

export function startTuning(): void {
  const [planned, subject] = [plannedRequest.value, presentSubject.value];
  if (planned && subject && !isTuning.value)
    watch(subject, () => api.startJob("tune", planned, { trials: trials.value }));
}

/** Take up the job that was running when the page was last left. */
export function resumeTuning(): void {
  const { id, subject } = recall<{ id?: unknown; subject?: unknown }>("tuning") ?? {};
  if (!latest.peek() && isText(id) && isText(subject)) watch(subject, async () => awaitedJob(id));
}

function watch(subject: string, start: () => Promise<TuningJob>): void {
  follow(start, (job) =>
    batch(() => {
      if (job.id && (job.id !== latest.peek()?.job.id || !isActive(job)))
        remember("tuning", isActive(job) ? { id: job.id, subject } : null);
      latest.value = { subject, job };
      // Listing kernels compiles them, which would disturb the timings of a job that still runs.
      if (!isActive(job)) recordsVersion.value += 1;
    }),
  );
}
