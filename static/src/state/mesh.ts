/** Changing the mesh. Every placement follows its mesh axes: in the rules, in the script and in a model's file. */

import { batch } from "@preact/signals";
import type { Pairs, PlanRequest } from "../api/documents";
import { api } from "../api/routes";
import { followAxes, originsOf, sizesOf } from "../plan/meshAxes";
import { globMatches } from "../plan/patterns";
import { placementEntries } from "../plan/tensor";
import { ownMesh, rewritePlacements } from "../plan/written";
import { annotationEntries, meshAxes, rules } from "./editing";
import { activity, editRemark, editRequest, plan, request } from "./store";

/** An empty mesh stands for the program's own. */
export async function setMesh(mesh: Pairs<number>): Promise<void> {
  const present = request.value;
  if (!present) return;
  if (mesh.length || present.program.source !== undefined) {
    return moveOnto(mesh, mesh.length ? mesh : ownMesh(present.program.source));
  }
  // A model's file may have a mesh, which only the server can read.
  activity.value = "Reading the model's own mesh…";
  const own = await api.plan({ ...present, mesh, shard: [] }).catch(() => null);
  batch(() => {
    activity.value = null;
    if (request.value === present) moveOnto(mesh, own ? sizesOf(own.meshes[0]) : ownMesh());
  });
}

/** `after` is the mesh that the program is planned on once the request has `mesh`. */
function moveOnto(mesh: Pairs<number>, after: Pairs<number>): void {
  const source = request.value?.program.source;
  const before = meshAxes.value;
  const origins = originsOf(before, after);
  const isSameOrder = before.length === after.length && origins.every((origin, index) => origin === index);

  const splitAxes = new Set<number>();
  function follow(placement: string): string {
    const entries = placementEntries(placement);
    // One that did not fit the old mesh may have been written for the new one.
    if (entries.length !== before.length) return placement;
    for (const [index, entry] of entries.entries()) if (/^s/i.test(entry)) splitAxes.add(index);
    return isSameOrder ? placement : followAxes(entries, origins).join(", ");
  }

  // The server leaves out a file's annotations, and says so, once their mesh has another number of axes.
  const restated = source === undefined && !isSameOrder && before.length === after.length ? rulesOfFile() : [];
  const shard = [...restated, ...rules.value].map(
    ([pattern, placement]) => [pattern, isOnLaterMeshes(pattern) ? placement : follow(placement)] as const,
  );
  const change: Partial<PlanRequest> = { mesh, shard };
  const rewritten = source && rewritePlacements(source, follow);
  if (rewritten !== source) change.program = { source: rewritten };

  const fates = [...splitAxes].sort().flatMap((axis) => {
    const [name, heir] = [before[axis]?.[0], after[origins.indexOf(axis)]?.[0]];
    if (heir === name) return [];
    return heir
      ? `What was split over \`${name}\` is now split over \`${heir}\`.`
      : `The splits over \`${name}\` went with it.`;
  });
  if (change.program) fates.push("The script's annotations were rewritten for the new mesh.");
  batch(() => {
    editRequest(change);
    editRemark.value = fates.join(" ");
  });
}

/** A file cannot be edited, so rules take the place of its annotations. */
function rulesOfFile(): Pairs<string> {
  const planned = plan.value;
  if (!planned) return [];
  return [...planned.tensors.values()].flatMap((tensor) => {
    const entries = tensor.mesh === 0 ? annotationEntries(planned, tensor) : null;
    return entries ? [[tensor.name, entries.join(", ")] as const] : [];
  });
}

/** The request's mesh replaces only the first of a pipeline's. */
function isOnLaterMeshes(pattern: string): boolean {
  if (!plan.value || plan.value.meshes.length < 2) return false;
  const matched = [...plan.value.tensors.values()].filter(({ name }) => globMatches(pattern, name));
  return matched.length > 0 && matched.every(({ mesh }) => mesh > 0);
}
