/** The user's edits of kernels' traces, and their times. An edit is only timed: runs never use it. */

import { signal } from "@preact/signals";
import type { Kernel, TimingJob, Timings } from "../api/reports";
import { api } from "../api/routes";
import { follow, isActive } from "../state/jobs";
import { detail, plannedRequest } from "../state/store";
import { fieldsOf, isText } from "../state/view";
import { recordsVersion } from "./state";

const drafts = detail<Record<string, unknown>>("kernels.drafts", {}, (stored) => typeof stored === "object");
const attempts = signal(new Map<string, { subject: string; job: TimingJob }>());

const ownText = ({ trace }: Kernel) => (trace ?? []).map((step) => step.join(" ")).join("\n");

export function scheduleText(kernel: Kernel): string {
  const draft = fieldsOf(drafts.value)[kernel.name];
  return isText(draft) ? draft : ownText(kernel);
}

export const isEdited = (kernel: Kernel) => scheduleText(kernel) !== ownText(kernel);

export function editSchedule(kernel: Kernel, text = ownText(kernel)): void {
  const others = Object.entries(fieldsOf(drafts.value)).filter(([name]) => name !== kernel.name);
  drafts.value = Object.fromEntries(text === ownText(kernel) ? others : [...others, [kernel.name, text]]);
}

/** All that a time depends on. */
const subjectOf = (kernel: Kernel) =>
  JSON.stringify([{ ...plannedRequest.value, hardware: null }, recordsVersion.value, scheduleText(kernel)]);

/** The job that times the text as it stands, if there is one. */
export function retimingOf(kernel: Kernel): TimingJob | undefined {
  const attempt = attempts.value.get(kernel.name);
  return attempt?.subject === subjectOf(kernel) ? attempt.job : undefined;
}

export const editedTiming = (kernel: Kernel) =>
  retimingOf(kernel)?.result?.timings.find(({ implementation }) => implementation === "edited");

export function retime(kernel: Kernel): void {
  const [planned, subject, running] = [plannedRequest.value, subjectOf(kernel), retimingOf(kernel)];
  if (!planned || (running && isActive(running))) return;
  let isFirst = true;
  follow<Timings>(
    () => api.startJob("time", planned, { kernel: kernel.name, schedule: scheduleText(kernel) }),
    (job) => {
      // The job of an older text must not take the place of a newer one.
      if (isFirst || attempts.value.get(kernel.name)?.subject === subject) {
        attempts.value = new Map(attempts.value).set(kernel.name, { subject, job });
      }
      isFirst = false;
    },
  );
}
