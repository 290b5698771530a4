/** The plan's kernels, which one is shown, and the times of its implementations. */

import { computed, signal } from "@preact/signals";
import type { PlanRequest } from "../api/documents";
import type { Kernel, TimingJob, Timings } from "../api/reports";
import { api } from "../api/routes";
import { everyLayer } from "../format";
import { follow } from "../state/jobs";
import { resource } from "../state/resource";
import { detail, editRequest, opening, plannedRequest, request, selection, tab } from "../state/store";
import { isText, type Selection } from "../state/view";

/** Counts the tuning jobs that have ended, since each may have changed the kernels. */
export const recordsVersion = signal(0);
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
export function kernelOf(listed: Kernel[], name: string): Kernel | undefined {
  const ranked = listed.toSorted((a, b) => Number(isHelper(a)) - Number(isHelper(b)));
  return (
    ranked.find(({ ops, tensors }) => ops.includes(name) || tensors.includes(name)) ??
    ranked.find(({ ops }) => ops.some((op) => everyLayer(op) === everyLayer(name)))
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

/** Every implementation is timed, so the times hold whichever one is chosen. */
const timedPart = (planned: PlanRequest | null) => JSON.stringify({ ...planned, strategies: null, hardware: null });
const presentPart = computed(() => timedPart(plannedRequest.value) + recordsVersion.value);
const timings = signal(new Map<string, { part: string; job: TimingJob }>());

export function timingOf({ name }: Kernel): TimingJob | undefined {
  const timing = timings.value.get(name);
  return timing?.part === presentPart.value ? timing.job : undefined;
}

export function time({ name }: Kernel): void {
  const [planned, part] = [plannedRequest.value, presentPart.value];
  if (!planned) return;
  follow<Timings>(
    () => api.startJob("time", planned, { kernel: name }),
    (job) => {
      timings.value = new Map(timings.value).set(name, { part, job });
    },
  );
}
