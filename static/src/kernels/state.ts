/** The plan's kernels, which one is shown, and the times of its implementations. */

import { computed } from "@preact/signals";
import type { Kernel, TimingJob, Timings } from "../api/reports";
import { api } from "../api/routes";
import { subjectOf } from "../api/wire";
import { familyOf } from "../plan/families";
import { answering, followed, isActive, jobsOfKind, startJob } from "../state/jobs";
import { resource } from "../state/resource";
import { detail, editRequest, opening, plan, plannedRequest, request, selection, tab } from "../state/store";
import { isText, type Selection } from "../state/view";

/**
 * When a tuning job last ended, since each may have changed the kernels. They are not listed again while one runs:
 * that compiles them, which would disturb its timings.
 */
const recordsVersion = computed(() =>
  Math.max(0, ...followed.value.map(({ kind, endedAt = 0 }) => (kind === "tune" ? endedAt : 0))),
);
const wanted = computed(() => plannedRequest.value && { planned: plannedRequest.value, version: recordsVersion.value });

export const kernels = resource(
  computed(() => (tab.value === "kernels" ? wanted.value : null)),
  async ({ planned }, abort) => ({ opening: opening.value, listed: await api.kernels(planned, abort) }),
);

/** The last kernels of this program. They stay on screen while those of an edit compile. */
export const listedKernels = computed(() => {
  const latest = kernels.latest.value?.value;
  return latest?.opening === opening.value ? latest.listed : null;
});

/** The kernel last picked in the list, which stays when the selection is cleared. */
export const pickedKernel = detail<string | null>("kernels.name", null, isText);

export const chosenStage = detail("kernels.code", "loops", isText);

/** A helper, such as one that packs a weight, has no implementations to choose from. */
export const isHelper = (kernel: Kernel) => kernel.implementations.length === 0;

/** The kernel that computes a tensor, or the same tensor of an earlier layer. */
export function kernelOf(listed: Kernel[], tensor: string): Kernel | undefined {
  const name = plan.value?.tensors.get(tensor)?.inside ?? tensor;
  const ranked = listed.toSorted((a, b) => Number(isHelper(a)) - Number(isHelper(b)));
  return (
    ranked.find(({ ops, tensors }) => ops.includes(name) || tensors.includes(name)) ??
    ranked.find(({ ops }) => ops.some((op) => familyOf(plan.value, op) === familyOf(plan.value, name)))
  );
}

export const selectedKernel = computed(() => {
  const [listed, picked] = [listedKernels.value ?? [], selection.value];
  return picked ? (listed.find(({ name }) => name === picked.kernel) ?? kernelOf(listed, picked.tensor)) : undefined;
});

export const asSelection = ({ name, ops, tensors }: Kernel): Selection => ({
  tensor: ops.at(-1) ?? tensors[0] ?? name,
  kernel: name,
  tensors: [...new Set([...ops, ...tensors])],
});

/** Null if the plan has no kernel of that name. */
export function selectionOfKernel(name: string): Selection | null {
  const kernel = listedKernels.value?.find((each) => each.name === name);
  return kernel ? asSelection(kernel) : null;
}

/** Choose the implementation of the kernel's op kind on its target. */
export function swap({ op, key }: Kernel, implementation: string): void {
  const { strategies } = request.value ?? {};
  editRequest({ strategies: { ...strategies, [op]: { ...strategies?.[op], [key]: implementation } } });
}

const timings = jobsOfKind<Timings>("time");

/** Every implementation is timed, so the times hold whichever one is chosen. An edit is timed beside the chosen one. */
const timedSubject = ({ name }: Kernel, schedule?: string) =>
  subjectOf(plannedRequest.value, schedule === undefined ? ["strategies", "hardware"] : ["hardware"], [
    name,
    schedule,
    recordsVersion.value,
  ]);

/** The job that times the kernel's implementations, or a `schedule` for it, if there is one. */
export function timingOf(kernel: Kernel, schedule?: string): TimingJob | undefined {
  return timings.value.length ? answering(timings.value, timedSubject(kernel, schedule))?.job : undefined;
}

export function time(kernel: Kernel, schedule?: string): void {
  const [request, running] = [plannedRequest.value, timingOf(kernel, schedule)];
  if (!request || (running && isActive(running))) return;
  const fields = { kernel: kernel.name, schedule };
  startJob({ kind: "time", request, fields, subject: timedSubject(kernel, schedule), context: null });
}
