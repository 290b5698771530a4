/** Globs over tensor names, as rules and the search write them. */

import type { Plan } from "./plan";
import type { Tensor } from "./tensor";

/** Only `*` is special. Each piece takes its leftmost match, so no pattern is slow. */
export function globMatches(pattern: string, name: string): boolean {
  const [first = "", ...pieces] = pattern.split("*");
  const last = pieces.pop();
  if (last === undefined) return pattern === name;
  if (!name.startsWith(first) || !name.endsWith(last)) return false;
  let position = first.length;
  for (const piece of pieces) {
    const found = name.indexOf(piece, position);
    if (found < 0) return false;
    position = found + piece.length;
  }
  return position <= name.length - last.length;
}

const matchesByPlan = new WeakMap<Plan["tensors"], Map<string, Set<string>>>();

/** The names that a rule applies to. It reaches the backward pass and the update only if it matches nothing before. */
export function ruledBy({ tensors }: Plan, pattern: string): Set<string> {
  const known = matchesByPlan.get(tensors) ?? new Map<string, Set<string>>();
  let names = known.get(pattern);
  if (!names) {
    const matched = [...tensors.values()].filter(({ name }) => globMatches(pattern, name));
    const forward = matched.filter(({ origin }) => !origin);
    names = new Set((forward.length ? forward : matched).map(({ name }) => name));
    matchesByPlan.set(tensors, known.set(pattern, names));
  }
  return names;
}

/** Whether a rule names only what a forward pass lacks. */
export function isTrainingRule(plan: Plan, pattern: string): boolean {
  const [first] = ruledBy(plan, pattern);
  return first !== undefined && plan.tensors.get(first)?.origin !== undefined;
}

/** Whether a rule matches nothing but caches and their new values. */
export function isCacheRule(plan: Plan, pattern: string): boolean {
  const isCache = (tensor?: Tensor) => tensor?.role === "state" || tensor?.sources[0]?.role === "state";
  const names = [...ruledBy(plan, pattern)];
  return names.length > 0 && names.every((name) => isCache(plan.tensors.get(name)));
}

/** The same tensor in every layer, itself included. Numbered modules of other shapes are not the same. */
export function twinsOf(plan: Plan, tensor: Tensor): Tensor[] {
  if (tensor.family === tensor.name) return [tensor];
  return [...plan.tensors.values()].filter(
    ({ family, shape }) => family === tensor.family && String(shape) === String(tensor.shape),
  );
}

/**
 * Patterns for a tensor's twins and nothing else: the shortest glob that will do, such as `*.query.weight`. There may be
 * none, as `*` also matches dots: BERT's `layer.*.output.dense.weight` catches `layer.0.attention.output.dense.weight`.
 */
export function everyLayerPatterns(plan: Plan, tensor: Tensor): string[] {
  const twins = twinsOf(plan, tensor).map(({ name }) => name);
  if (twins.length === 1) return twins;
  const whole = tensor.family;
  const parts = whole.slice(whole.lastIndexOf("*") + 2).split(".");
  // The last part alone, such as `weight`, says too little.
  const endings = parts.slice(0, -1).map((_, start) => `*.${parts.slice(start).join(".")}`);
  const isExact = (glob: string) => ruledBy(plan, glob).size === twins.length && ruledBy(plan, glob).has(tensor.name);
  const glob = [...endings.toReversed(), whole].find(isExact);
  return glob ? [glob] : twins;
}
