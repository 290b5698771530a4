/** Edits to the request's `devices` rules. */

import { computed } from "@preact/signals";
import { editRequest, request } from "../state/store";
import { laneOf } from "./places";

export const deviceRules = computed(() => request.value?.devices ?? []);

/** Whether the last rule for each of these patterns names this target. */
export const hasRules = (patterns: string[], lane: string) =>
  patterns.every((pattern) => laneOf(deviceRules.value.findLast(([other]) => other === pattern)?.[1] ?? "") === lane);

/** Put what the patterns match on a target, or with null drop their rules. Rules that could no longer win go. */
export function place(patterns: string[], lane: string | null): void {
  const replacesAll = lane !== null && patterns.includes("*");
  const kept = deviceRules.value.filter(([pattern]) => !replacesAll && !patterns.includes(pattern));
  editRequest({ devices: [...kept, ...(lane === null ? [] : patterns.map((pattern) => [pattern, lane] as const))] });
}
