/** Changing the mesh or the degrees. Every placement follows its mesh axes: in rules, in a script and in a file. */

import { batch } from "@preact/signals";
import type { Pairs, Parallel, PlanRequest } from "../api/documents";
import { api } from "../api/routes";
import { count } from "../format";
import { plainDegrees, stageAxes, trainingOptions, withoutDegrees } from "../plan/degrees";
import { followAxes, originsOf, sizesOf } from "../plan/meshAxes";
import { ruledBy } from "../plan/patterns";
import { placementEntries, type Tensor } from "../plan/tensor";
import { ownMesh, rewritePlacements } from "../plan/written";
import { annotationEntries, degreeRules, meshAxes, rules } from "./editing";
import { activity, editRemark, editRequest, plan, request, settledPlan, withSource } from "./store";

/** An empty mesh stands for the program's own. */
export async function setMesh(mesh: Pairs<number>): Promise<void> {
  const present = request.value;
  if (!present) return;
  if (present.parallel) return leaveDegrees(present, mesh);
  if (mesh.length || present.program.source !== undefined) {
    return moveOnto({ mesh }, mesh.length ? mesh : ownMesh(present.program.source));
  }
  // A model's file may have a mesh, which only the server can read.
  activity.value = "Reading the model's own mesh…";
  const own = await api.plan({ ...present, mesh, shard: [] }).catch(() => null);
  batch(() => {
    activity.value = null;
    if (request.value === present) moveOnto({ mesh }, own ? sizesOf(own.meshes[0]) : ownMesh());
  });
}

/** The degrees' rules become the user's, so that the same mesh gives the same plan. */
async function leaveDegrees(present: PlanRequest, mesh: Pairs<number>): Promise<void> {
  await settledPlan();
  if (request.value !== present) return;
  const isBorder = ({ op }: Tensor) => op === "annotate_sharding";
  const inherited = mesh.length ? degreeRules.value.filter(([pattern]) => !matchesOnly(pattern, isBorder)) : [];
  moveOnto(
    { ...withoutDegrees(present), mesh, shard: [...inherited, ...rules.value] },
    mesh.length ? mesh : ownMesh(),
    [
      inherited.length ? "The mesh replaces the degrees, and their rules are now yours to edit." : "",
      (present.parallel?.pp ?? 1) > 1 ? "A mesh has no pipeline stages." : "",
    ],
  );
}

/** The preset whose mesh and rules the request spells out, perhaps with more rules. */
export function speltPreset() {
  const own = new Set(rules.value.map((rule) => JSON.stringify(rule)));
  return plan.value?.model?.presets.find(
    ({ mesh, shard }) =>
      JSON.stringify(mesh) === JSON.stringify(request.value?.mesh) &&
      shard.every((rule) => own.has(JSON.stringify(rule))),
  );
}

/** The rules of a spelt preset go, since the degrees make them anew and they would override that. */
export function setDegrees(degrees: Parallel): void {
  const remade = new Set(speltPreset()?.shard.map((rule) => JSON.stringify(rule)));
  const shard = rules.value.filter((rule) => !remade.has(JSON.stringify(rule)));
  const axes = stageAxes(degrees);
  const origins = originsOf(meshAxes.value, axes);
  const added = shard.length ? axes.filter((_, index) => origins[index] === -1) : [];
  moveOnto(
    { parallel: plainDegrees(degrees), mesh: [], shard },
    axes,
    added.map(([name]) => `Your rules have \`?\` for \`${name}\`, so its own rules do not hold for their tensors.`),
  );
}

/** A preset is a whole layout, so it also replaces the user's rules. */
export async function applyPreset(name: string): Promise<void> {
  // It is made for the number of devices and the hardware, and either may have changed since the last plan.
  const preset = (await settledPlan())?.model?.presets.find((each) => each.name === name);
  if (!preset) return;
  const replaced = rules.value.length - (speltPreset()?.shard.length ?? 0);
  batch(() => {
    editRequest({
      parallel: plainDegrees({ ...preset.parallel, ...trainingOptions(request.value?.parallel) }),
      mesh: [],
      shard: [],
    });
    if (replaced > 0) editRemark.value = `The preset replaced ${count(replaced, "rule")} of yours.`;
  });
}

/** `after` is the mesh that the program is planned on after the `edit`, whose rules are still for the old one. */
function moveOnto(edit: Partial<PlanRequest>, after: Pairs<number>, remarks: string[] = []): void {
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
  const shard = [...restated, ...(edit.shard ?? rules.value)].map(
    ([pattern, placement]) => [pattern, isOnLaterMeshes(pattern) ? placement : follow(placement)] as const,
  );
  const change: Partial<PlanRequest> = { ...edit, shard };
  const rewritten = source && rewritePlacements(source, follow);
  if (rewritten && rewritten !== source) change.program = withSource(rewritten);

  const fates = [...splitAxes].sort().flatMap((axis) => {
    const [name, heir] = [before[axis]?.[0], after[origins.indexOf(axis)]?.[0]];
    if (heir === name) return [];
    if (heir === "device") return `Nothing is split over \`${name}\` now. Your rules stay, for the next axis.`;
    return heir
      ? `What was split over \`${name}\` is now split over \`${heir}\`.`
      : `The splits over \`${name}\` went with it.`;
  });
  if (change.program) fates.push("The script's annotations were rewritten for the new mesh.");
  batch(() => {
    editRequest(change);
    editRemark.value = [...remarks, ...fates].filter(Boolean).join(" ");
  });
}

/** A file cannot be edited, so rules take the place of its annotations. */
function rulesOfFile(): Pairs<string> {
  const planned = plan.value;
  if (!planned || planned.model) return [];
  return [...planned.tensors.values()].flatMap((tensor) => {
    const entries = tensor.mesh === 0 ? annotationEntries(planned, tensor) : null;
    return entries ? [[tensor.name, entries.join(", ")] as const] : [];
  });
}

/** The request's mesh replaces only the first of a script's. */
function isOnLaterMeshes(pattern: string): boolean {
  if (!plan.value || plan.value.meshes.length < 2 || plan.value.parallel) return false;
  return matchesOnly(pattern, ({ mesh }) => mesh > 0);
}

function matchesOnly(pattern: string, holds: (tensor: Tensor) => boolean): boolean {
  const matched = plan.value
    ? [...ruledBy(plan.value, pattern)].flatMap((name) => plan.value?.tensors.get(name) ?? [])
    : [];
  return matched.length > 0 && matched.every(holds);
}
