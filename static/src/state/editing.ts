/** Edits to the rules and the choice of implementations. */

import { computed } from "@preact/signals";
import type { Pairs, PlanRequest, Preset } from "../api/documents";
import { plainDegrees, stageAxes, trainingOptions } from "../plan/degrees";
import { followAxes, originsOf, sizesOf } from "../plan/meshAxes";
import { everyLayerPatterns, globMatches, isCacheRule, isTrainingRule, ruledBy, twinsOf } from "../plan/patterns";
import { meshOf, type Plan } from "../plan/plan";
import { placementEntries, type Tensor, withoutStripes } from "../plan/tensor";
import { serves } from "../plan/workload";
import { ownMesh, writtenPlacements } from "../plan/written";
import { editRequest, plan, plannedRequest, request } from "./store";

export const rules = computed(() => request.value?.shard ?? []);

/** The rules without those for gradients, state and caches, which a forward pass would refuse. */
export const forwardRules = computed(() => {
  const planned = plan.value;
  const isOwn = planned?.training ? isTrainingRule : serves(planned ?? null) ? isCacheRule : null;
  return planned && isOwn ? rules.value.filter(([pattern]) => !isOwn(planned, pattern)) : rules.value;
});

/** The request's mesh, or that of its degrees, or else the program's own. */
export const meshAxes = computed((): Pairs<number> => {
  if (request.value?.parallel) return stageAxes(request.value.parallel);
  if (request.value?.mesh?.length) return request.value.mesh;
  // The last plan shows the program's own mesh only if its request had none either.
  if (plannedRequest.value?.mesh?.length || plannedRequest.value?.parallel)
    return ownMesh(request.value?.program.source);
  return sizesOf(plan.value?.meshes[0]);
});

/** The rules that the request's degrees come to. They precede its own, and only a plan can list them. */
export const degreeRules = computed((): Pairs<string> => {
  const expanded = request.value?.parallel ? (plan.value?.rules.filter((rule) => rule.from_parallel) ?? []) : [];
  const origins = originsOf(sizesOf(plan.value?.meshes[0]), meshAxes.value);
  return expanded.map((rule) => [rule.pattern, followAxes(placementEntries(rule.placement), origins).join(", ")]);
});

export const deviceCount = (mesh: Pairs<number>) => mesh.reduce((product, [, size]) => product * size, 1);

export type Layout = Pick<PlanRequest, "parallel" | "mesh" | "shard">;

const layoutText = ({ parallel, mesh, shard }: Layout) =>
  JSON.stringify([plainDegrees(parallel ?? {}), mesh ?? [], shard ?? []]);

/** Whether the request has just these degrees or this mesh, and these rules. */
export const isApplied = (layout: Layout) => layoutText(layout) === layoutText(request.value ?? {});

/** A link or a script may hold a preset as its mesh and rules. */
export const isPresetApplied = ({ parallel, mesh, shard }: Preset) =>
  isApplied({ parallel: { ...parallel, ...trainingOptions(request.value?.parallel) } }) || isApplied({ mesh, shard });

/** Append rules. The last match wins, so an older rule with the same pattern would be dead: it goes. */
export function addRules(added: Pairs<string>): void {
  const patterns = new Set(added.map(([pattern]) => pattern));
  editRequest({ shard: [...rules.value.filter(([pattern]) => !patterns.has(pattern)), ...added] });
}

// A choice may come before the last one has been planned. So what is bound is read from the request, not from the plan.

const plannedAxes = (plan: Plan, tensor: Tensor) => sizesOf(meshOf(plan, tensor));

/** The axes of the tensor's mesh, as the request has them. Degrees give every stage the same. */
export const axesOf = (plan: Plan, tensor: Tensor) =>
  tensor.mesh === 0 || plan.parallel ? meshAxes.value : plannedAxes(plan, tensor);

/** A placement of the last plan's, by default the tensor's own, on those axes. */
export const plannedEntries = (plan: Plan, tensor: Tensor, placement = tensor.placement) =>
  followAxes(entriesOf(placement, tensor), originsOf(plannedAxes(plan, tensor), axesOf(plan, tensor)));

/** Entries as the plan spells them. A user may write small letters and spaces, and count axes from the end. */
const entriesOf = (placement: string, { shape }: Tensor) =>
  placementEntries(placement.toUpperCase().replace(/\s/g, "")).map((entry) =>
    entry.replace(/-\d+/, (axis) => String(shape.length + Number(axis))),
  );

const lastMatch = (among: Pairs<string>, { name, origin }: Tensor) =>
  among.findLastIndex(
    ([glob]) => globMatches(glob, name) && (!origin || !plan.value || ruledBy(plan.value, glob).has(name)),
  );

/** The index of the rule that binds the tensor, or -1. */
export const ruleIndexOf = (tensor: Tensor) => lastMatch(rules.value, tensor);

const scriptPlacements = computed(() => writtenPlacements(plannedRequest.value?.program.source ?? ""));

/** The rule of the degrees that matches the tensor. */
export const degreeRuleOf = (tensor: Tensor) => degreeRules.value[lastMatch(degreeRules.value, tensor)];

/** What the program or its degrees bind the tensor to, if they do. Under a rule, only a script's text shows the first. */
export function annotationEntries(plan: Plan, tensor: Tensor): string[] | null {
  const degreeRule = degreeRuleOf(tensor);
  if (degreeRule) return entriesOf(degreeRule[1], tensor);
  if (!tensor.annotated || plan.parallel || tensor.origin) return null;
  const [written, another] = scriptPlacements.value.filter(({ line }) => line === tensor.line);
  const wasRuled = lastMatch(plannedRequest.value?.shard ?? [], tensor) >= 0;
  const isAlone = () =>
    ![...plan.tensors.values()].some((it) => it !== tensor && !it.origin && it.line === tensor.line);
  if (written && !another && (!wasRuled || isAlone())) return plannedEntries(plan, tensor, written.text);
  // Only an entry that was left open can come out partial.
  return wasRuled ? null : plannedEntries(plan, tensor).map((entry) => (entry === "P" ? "?" : entry));
}

/** What the tensor is bound to on each mesh axis, with `?` where that is left to propagation. */
export function boundEntries(plan: Plan, tensor: Tensor): string[] {
  const rule = rules.value[ruleIndexOf(tensor)];
  const entries = rule ? entriesOf(rule[1], tensor) : annotationEntries(plan, tensor);
  const axes = axesOf(plan, tensor);
  return entries?.length === axes.length ? entries : axes.map(() => "?");
}

interface Choice {
  entry: string;
  /** Without it, the entry is for every mesh axis. */
  meshAxis?: number;
  inEveryLayer: boolean;
}

/** The rules after a choice for a tensor, or for the same one in every layer. Each keeps its other entries. */
export function rulesWith(plan: Plan, tensor: Tensor, { entry, meshAxis, inEveryLayer }: Choice): Pairs<string> {
  const patterns = inEveryLayer ? everyLayerPatterns(plan, tensor) : [tensor.name];
  const tensors = inEveryLayer ? twinsOf(plan, tensor) : [tensor];
  const replaced = new Set([...patterns, ...tensors.map(({ name }) => name)]);
  const kept = rules.value.filter(([pattern]) => !replaced.has(pattern));
  const wanted = tensors.map((each) => {
    const isKept = (bound: string, index: number) => (meshAxis ?? index) !== index || withoutStripes(bound) === entry;
    const entries = boundEntries(plan, each).map((bound, index) => (isKept(bound, index) ? bound : entry));
    // To free a tensor it is enough to drop its own rule, unless a wider rule or the program binds it.
    const isMoot = entries.every((it) => it === "?") && lastMatch(kept, each) < 0 && !annotationEntries(plan, each);
    return { rule: [each.name, entries.join(", ")] as const, isMoot };
  });
  const needed = wanted.filter(({ isMoot }) => !isMoot).map(({ rule }) => rule);
  const [glob] = patterns;
  if (!glob || patterns.length === tensors.length || needed.length < wanted.length) return [...kept, ...needed];
  const uses = (placement: string) => needed.filter(([, other]) => other === placement).length;
  const [usual = ""] = [...new Set(needed.map(([, placement]) => placement))].sort((a, b) => uses(b) - uses(a));
  return [...kept, [glob, usual], ...needed.filter(([, placement]) => placement !== usual)];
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
