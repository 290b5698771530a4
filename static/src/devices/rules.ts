/** Edits to the request's `devices` rules. */

import { computed } from "@preact/signals";
import { everyLayer } from "../format";
import { globMatches } from "../plan/patterns";
import type { Plan } from "../plan/plan";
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

/** Patterns for the same tensor or scope in several layers: one glob, unless that would catch anything else. */
export function patternsFor(plan: Plan, names: string[]): string[] {
  const glob = everyLayer(`${names[0]}.`).slice(0, -1);
  if (names.length < 2) return names;
  const wanted = new Set(names);
  const onlyWanted = [...plan.tensors.values()].every(({ name, scope }) => {
    const known = [name, ...scope.map((_, depth) => scope.slice(0, depth + 1).join("."))];
    return known.some((it) => wanted.has(it)) === known.some((it) => globMatches(glob, it));
  });
  return onlyWanted ? [glob] : names;
}
