/** Edits to the mesh and the rules. */

import { computed } from "@preact/signals";
import type { Pairs } from "../api/documents";
import { placementEntries } from "../plan/plan";
import { editRequest, plan, request } from "./store";

export const rules = computed(() => request.value?.shard ?? []);

/** The request's mesh, or else the program's own. */
export const meshAxes = computed((): Pairs<number> => {
  if (request.value?.mesh?.length) return request.value.mesh;
  return plan.value?.meshes[0]?.axes.map(({ name, size }) => [name, size]) ?? [];
});

/** Append rules. The last match wins, so an older rule with the same pattern would be dead: it goes. */
export function addRules(added: Pairs<string>): void {
  const patterns = new Set(added.map(([pattern]) => pattern));
  editRequest({ shard: [...rules.value.filter(([pattern]) => !patterns.has(pattern)), ...added] });
}

export function replaceRule(index: number, pattern: string, placement: string): void {
  editRequest({ shard: rules.value.with(index, [pattern, placement]) });
}

export function removeRule(index: number): void {
  editRequest({ shard: rules.value.toSpliced(index, 1) });
}

/** Set the mesh. Each rule's entries follow their mesh axes by name, and a new axis is left to propagation. */
export function setMesh(mesh: Pairs<number>): void {
  const oldNames = meshAxes.value.map(([name]) => name);
  const origins = mesh.map(([name]) => oldNames.indexOf(name));
  const isRenaming = mesh.length === oldNames.length && origins.includes(-1);
  const canFollow = !isRenaming && origins.some((origin) => origin >= 0);
  const shard = rules.value.map(([pattern, placement]) => {
    const entries = placementEntries(placement);
    const follows = canFollow && entries.length === oldNames.length;
    return [pattern, follows ? origins.map((origin) => entries[origin] ?? "?").join(", ") : placement] as const;
  });
  editRequest({ mesh, shard });
}
