/** The tuning of the program on screen. */

import { computed } from "@preact/signals";
import type { TuningReport } from "../api/reports";
import { subjectOf } from "../api/wire";
import { answering, isActive, jobsOfKind, startJob } from "../state/jobs";
import { detail, plannedRequest } from "../state/store";

/** The server has the upper limit, and names it in its refusal. */
export const isTrials = (value: unknown) => Number.isSafeInteger(value) && Number(value) >= 1;
export const trials = detail("tuning.trials", 64, isTrials);
export const isTuningShown = detail("tuning.shown", false, (stored) => typeof stored === "boolean");

/** It includes `strategies`, since the report says which winners those override. */
const subject = computed(() => subjectOf(plannedRequest.value, ["hardware"]));
const tunings = jobsOfKind<TuningReport>("tune");
const present = computed(() => answering(tunings.value, subject.value));

export const tuningJob = computed(() => present.value?.job ?? null);
export const isTuning = computed(() => tuningJob.value !== null && isActive(tuningJob.value));
/** Whether this program has been tuned, but not as it stands. */
export const isTuningStale = computed(() => tunings.value.length > 0 && !present.value);

export function startTuning(): void {
  const request = plannedRequest.value;
  if (!request || isTuning.value) return;
  startJob({ kind: "tune", request, fields: { trials: trials.value }, subject: subject.value, context: null });
}
