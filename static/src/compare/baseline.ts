/** The plan that the present one is compared with, and the comparison. */

import { batch, computed, effect } from "@preact/signals";
import type { PlanRequest } from "../api/documents";
import { api } from "../api/routes";
import { subjectOf } from "../api/wire";
import { stageAxes, withoutDegrees } from "../plan/degrees";
import { resource } from "../state/resource";
import { detail, editRequest, plan, plannedRequest, previousRequest, request, tab } from "../state/store";
import { fieldsOf, isText } from "../state/view";

export interface Baseline {
  title: string;
  request: PlanRequest;
  /** Whether it is one of the `variants`, and so is made anew from each request. */
  follows?: boolean;
}

const isPairs = (stored: unknown) =>
  stored === undefined ||
  (Array.isArray(stored) && stored.every((pair) => Array.isArray(pair) && pair.every((it) => typeof it !== "object")));

function isRequest(stored: unknown): boolean {
  const { program, dims, mesh, shard, devices } = fieldsOf(stored);
  return typeof program === "object" && [dims, mesh, shard, devices].every((field) => isPairs(field ?? undefined));
}

/** Null follows the edits. */
export const chosen = detail<Baseline | null>(
  "compare.baseline",
  null,
  (stored) => isText(fieldsOf(stored).title) && isRequest(fieldsOf(stored).request),
);

/** The request before the last edit, for a link or a reload, which have no edits of their own. */
const keptPrevious = detail<PlanRequest | null>("compare.previous", null, isRequest);
effect(() => {
  const previous = previousRequest.value;
  if (tab.value === "compare" && previous && keptPrevious.value !== previous) keptPrevious.value = previous;
});

export const previous = computed((): Baseline | null => {
  const earlier = previousRequest.value ?? keptPrevious.value;
  return earlier && { title: "Before the last edit", request: earlier };
});

/** The present request with other rules: none, or a preset's. They follow its sizes, its hardware and its program. */
export const variants = computed((): Baseline[] => {
  const planned = plannedRequest.value;
  if (!planned) return [];
  const presets = plan.value?.model?.presets ?? [];
  const onMesh = planned.parallel
    ? { ...planned, ...withoutDegrees(planned), mesh: stageAxes(planned.parallel) }
    : planned;
  return [
    ...(planned.parallel && planned.shard?.length
      ? [{ title: "The degrees alone", request: { ...planned, shard: [] }, follows: true }]
      : []),
    { title: "Without rules", request: { ...onMesh, shard: [], devices: [] }, follows: true },
    ...presets.map(({ title, mesh, shard }) => ({
      title,
      request: { ...onMesh, mesh, shard },
      follows: true,
    })),
  ];
});

export const baseline = computed((): Baseline | null => {
  const kept = chosen.value;
  if (!kept) return previous.value ?? variants.value[0] ?? null;
  const variant = variants.value.find(({ title }) => title === kept.title);
  if (variant && (kept.follows || subjectOf(variant.request, []) === subjectOf(kept.request, []))) return variant;
  // Older links hold a variant as it once was, and a preset may no longer be offered. Neither may pass for today's.
  return variant || kept.follows ? { title: `${kept.title}, as it was`, request: kept.request } : kept;
});

/** The conditions that a plan is made under, as opposed to the plan. */
const conditionsOf = ({ dims, hardware, dtype, quantization }: PlanRequest) => ({
  dims,
  hardware,
  dtype,
  quantization,
});

/** Whether a baseline that was chosen and then stood still is of other sizes, floats or hardware than the plan. */
export const hasOtherConditions = computed(() => {
  const [before, after] = [baseline.value?.request, plannedRequest.value];
  if (!chosen.value || !before || !after) return false;
  return subjectOf(before, []) !== subjectOf({ ...before, ...conditionsOf(after) }, []);
});

export function matchConditions(): void {
  const [before, after] = [baseline.value, plannedRequest.value];
  if (before && after) chosen.value = { title: "Pinned plan", request: { ...before.request, ...conditionsOf(after) } };
}

export const comparison = resource(
  computed(() =>
    tab.value === "compare" && baseline.value && plannedRequest.value
      ? { before: baseline.value.request, after: plannedRequest.value }
      : null,
  ),
  async ({ before, after }, abort) => api.compare(before, after, abort),
);

/** Make the baseline the present plan, and the present plan the baseline. */
export function exchange(): void {
  const [present, other] = [request.value, baseline.value];
  if (!present || !other) return;
  const cleared = Object.fromEntries(Object.keys(present).map((field) => [field, undefined]));
  batch(() => {
    if (other !== previous.value) chosen.value = { title: "Pinned plan", request: present };
    editRequest({ ...cleared, ...other.request });
  });
}
