/** The plan that the present one is compared with, and the comparison. */

import { batch, computed, effect } from "@preact/signals";
import type { PlanRequest } from "../api/documents";
import { api } from "../api/routes";
import { resource } from "../state/resource";
import { detail, editRequest, plannedRequest, previousRequest, tab } from "../state/store";
import { fieldsOf, isText } from "../state/view";

export interface Baseline {
  title: string;
  request: PlanRequest;
}

const isPairs = (stored: unknown) =>
  stored === undefined ||
  (Array.isArray(stored) && stored.every((pair) => Array.isArray(pair) && pair.every((it) => typeof it !== "object")));

function isRequest(stored: unknown): boolean {
  const { program, dims, mesh, shard, devices } = fieldsOf(stored);
  return typeof program === "object" && [dims, mesh, shard, devices].every((field) => isPairs(field ?? undefined));
}

/** Null follows the edits. */
export const pinned = detail<Baseline | null>(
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
  const request = previousRequest.value ?? keptPrevious.value;
  return request && { title: "Before the last edit", request };
});

export const withoutRules = computed(
  (): Baseline | null =>
    plannedRequest.value && { title: "Without rules", request: { ...plannedRequest.value, shard: [], devices: [] } },
);

export const baseline = computed(() => pinned.value ?? previous.value ?? withoutRules.value);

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
  const [present, other] = [plannedRequest.value, baseline.value];
  if (!present || !other) return;
  const cleared = Object.fromEntries(Object.keys(present).map((field) => [field, undefined]));
  batch(() => {
    if (other !== previous.value) pinned.value = { title: "Pinned plan", request: present };
    editRequest({ ...cleared, ...other.request });
  });
}
