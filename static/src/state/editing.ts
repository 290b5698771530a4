/** Edits to the mesh, the rules and the choice of implementations. */

import { computed } from "@preact/signals";
import type { Pairs, PlanRequest } from "../api/documents";
import { everyLayerPatterns, globMatches, twinsOf } from "../plan/patterns";
import { type Plan, placementEntries, type Tensor } from "../plan/plan";
import { editRequest, plan, request } from "./store";

export const rules = computed(() => request.value?.shard ?? []);

/** The request's mesh, or else the program's own. */
export const meshAxes = computed((): Pairs<number> => {
  if (request.value?.mesh?.length) return request.value.mesh;
  return plan.value?.meshes[0]?.axes.map(({ name, size }) => [name, size]) ?? [];
});

export const deviceCount = (mesh: Pairs<number>) => mesh.reduce((product, [, size]) => product * size, 1);

/** Whether the request has just this mesh and these rules. */
export function isApplied({ mesh = [], shard = [] }: Pick<PlanRequest, "mesh" | "shard">): boolean {
  return JSON.stringify([mesh, shard]) === JSON.stringify([request.value?.mesh ?? [], request.value?.shard ?? []]);
}

/** Append rules. The last match wins, so an older rule with the same pattern would be dead: it goes. */
export function addRules(added: Pairs<string>): void {
  const patterns = new Set(added.map(([pattern]) => pattern));
  editRequest({ shard: [...rules.value.filter(([pattern]) => !patterns.has(pattern)), ...added] });
}

/** What annotations bind on each mesh axis, with `?` where they leave it to propagation. */
export function boundEntries(tensor: Tensor): string[] {
  const entries = placementEntries(tensor.placement);
  const written = placementEntries(rules.value.findLast(([pattern]) => globMatches(pattern, tensor.name))?.[1] ?? "");
  // A rule may count axes from the end, so the plan spells what it binds.
  const isFree = (index: number) => written.length === entries.length && written[index] === "?";
  return entries.map((entry, index) => (tensor.annotated && !isFree(index) ? entry : "?"));
}

/** The rules after binding a tensor, or the same one in every layer, to `entries`. */
export function rulesWith(plan: Plan, tensor: Tensor, entries: string[], inEveryLayer: boolean): Pairs<string> {
  const patterns = inEveryLayer ? everyLayerPatterns(plan, tensor) : [tensor.name];
  const names = (inEveryLayer ? twinsOf(plan, tensor) : [tensor]).map(({ name }) => name);
  const replaced = new Set([...patterns, ...names]);
  const kept = rules.value.filter(([pattern]) => !replaced.has(pattern));
  // To free a tensor it is enough to drop its own rule, unless a wider rule or the script binds it.
  const isUnruled = !kept.some(([pattern]) => names.some((name) => globMatches(pattern, name)));
  const isBoundByScript = tensor.annotated && kept.length === rules.value.length;
  if (isUnruled && !isBoundByScript && entries.every((entry) => entry === "?")) return kept;
  return [...kept, ...patterns.map((pattern) => [pattern, entries.join(", ")] as const)];
}

export function replaceRule(index: number, pattern: string, placement: string): void {
  editRequest({ shard: rules.value.with(index, [pattern, placement]) });
}

export function removeRule(index: number): void {
  editRequest({ shard: rules.value.toSpliced(index, 1) });
}

export function removeStrategy(op: string, key: string): void {
  const chosen = Object.entries(request.value?.strategies ?? {}).flatMap(([kind, byKey]) => {
    const kept = Object.entries(byKey).filter(([other]) => kind !== op || other !== key);
    return kept.length ? [[kind, Object.fromEntries(kept)]] : [];
  });
  editRequest({ strategies: Object.fromEntries(chosen) });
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
