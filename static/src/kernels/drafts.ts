/** The user's edits of kernels' traces, and their times. An edit is only timed: runs never use it. */

import type { Kernel } from "../api/reports";
import { detail } from "../state/store";
import { fieldsOf, isText } from "../state/view";
import { time, timingOf } from "./state";

const drafts = detail<Record<string, unknown>>("kernels.drafts", {}, (stored) => typeof stored === "object");

const ownText = ({ trace }: Kernel) => (trace ?? []).map((step) => step.join(" ")).join("\n");

/** Another target has other steps. The default target's key is the bare name, as in links that were stored earlier. */
const keyOf = ({ name, target }: Kernel) => (target === "llvm" ? name : `${name} on ${target}`);

export function scheduleText(kernel: Kernel): string {
  const draft = fieldsOf(drafts.value)[keyOf(kernel)];
  return isText(draft) ? draft : ownText(kernel);
}

export const isEdited = (kernel: Kernel) => scheduleText(kernel) !== ownText(kernel);

export function editSchedule(kernel: Kernel, text = ownText(kernel)): void {
  const others = Object.entries(fieldsOf(drafts.value)).filter(([key]) => key !== keyOf(kernel));
  drafts.value = Object.fromEntries(text === ownText(kernel) ? others : [...others, [keyOf(kernel), text]]);
}

/** The job that times the text as it stands, if there is one. */
export const retimingOf = (kernel: Kernel) => timingOf(kernel, scheduleText(kernel));

export const editedTiming = (kernel: Kernel) =>
  retimingOf(kernel)?.result?.timings.find(({ implementation }) => implementation === "edited");

export const retime = (kernel: Kernel) => time(kernel, scheduleText(kernel));
