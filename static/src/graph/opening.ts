/** Which groups of the graph are open, by their keys. */

import { holdsLayers, layerOf } from "../plan/layers";
import type { Plan } from "../plan/plan";
import { scopeKey } from "../plan/scopes";
import { isScope, isSplit, movesOf, type Scope } from "../plan/tensor";
import { drawnChildren } from "./diagram";

const FEW_BOXES = 15;
const MANY_BOXES = 60;

/** Open groups, the most urgent first, for as long as one fits. `urgencyOf` is told how many boxes and frames show. */
function openWhileRoom(plan: Plan, urgencyOf: (scope: Scope, shown: number) => number): Set<string> {
  const open = new Set<string>();
  let boxes = drawnChildren(plan.root, []);
  while (true) {
    const urgency = (scope: Scope) => urgencyOf(scope, boxes.length + open.size);
    const fits = (scope: Scope) => boxes.length - 1 + drawnChildren(scope, []).length <= MANY_BOXES;
    const wanted = boxes.filter(isScope).filter((scope) => urgency(scope) > 0 && fits(scope));
    const [next] = wanted.sort((a, b) => urgency(b) - urgency(a));
    if (!next) return open;
    open.add(next.key);
    boxes = [...boxes.filter((box) => box !== next), ...drawnChildren(next, [])];
  }
}

/** On the page's first screen: first the groups that only organise others, until enough boxes show. */
export function firstOpenGroups(plan: Plan): Set<string> {
  const opsPerChild = (scope: Scope) => scope.tensors.length / drawnChildren(scope, []).length;
  // The backward pass starts with a layer that stands apart, only because no later one adds to its gradient.
  const hasStack = plan.root.tensors.some((op) => op.phase === "backward" && layerOf(op)?.stack);
  const isOdd = ({ isLayer, stack }: Scope) => hasStack && isLayer && !stack;
  const open = openWhileRoom(plan, (scope, shown) => (shown < FEW_BOXES && !isOdd(scope) ? opsPerChild(scope) : 0));
  // Stretches of a flat program say nothing by their names, so the first is open down to its ops.
  for (let first = plan.root.children[0]; first && isScope(first) && first.isPart; first = first.children[0])
    open.add(first.key);
  return open;
}

/** Nobody can click a drawing, so it opens more: layers and collectives, then splits, then any while little shows. */
export const tellingGroups = (plan: Plan) =>
  openWhileRoom(plan, (scope, shown) => {
    if (holdsLayers(scope) || scope.tensors.some((op) => movesOf(op).length > 0)) return 3;
    // Closed, a linear layer shows as much as open.
    if (scope.tensors.length > 2 && scope.tensors.some(isSplit)) return 2;
    return shown < FEW_BOXES ? 1 : 0;
  });

/** The groups at these paths, and those around them. Any layer of a stack opens the stack. */
export function namedGroups(plan: Plan, paths: string[][]): Set<string> {
  const named = new Set(paths.flatMap((path) => path.map((_, depth) => scopeKey(path.slice(0, depth + 1)))));
  const openIn = (scope: Scope): string[] =>
    scope.children.filter(isScope).flatMap((child) => {
      const inner = openIn(child);
      // A group that the page made up has its parent's path, and goes by its name.
      const path = child.path.length === scope.path.length ? [...scope.path, child.name] : child.path;
      return inner.length > 0 || named.has(scopeKey(path)) ? [child.key, ...inner] : [];
    });
  return new Set(openIn(plan.root));
}

const scopesIn = (scope: Scope): Scope[] => scope.children.filter(isScope).flatMap((it) => [it, ...scopesIn(it)]);

/**
 * The keys that open, in the plan `after` an edit, the groups that were drawn open before it. A layer has the keys of
 * its stack, so they change when an edit takes it out of one or puts it back. `preferred` is as for `buildDiagram`.
 */
export function carriedOver(open: ReadonlySet<string>, before: Plan, preferred: readonly Scope[], after: Plan) {
  const placeOf = ({ path, name }: Scope) => scopeKey([...path, name]);
  const drawnOpen = (scope: Scope): Scope[] =>
    drawnChildren(scope, preferred).flatMap((it) => (isScope(it) && open.has(it.key) ? [it, ...drawnOpen(it)] : []));
  const keys = new Map(scopesIn(after.root).map((scope) => [placeOf(scope), scope.key]));
  const moved = drawnOpen(before.root).filter((scope) => keys.has(placeOf(scope)));
  const left = new Set(moved.map(({ key }) => key));
  return new Set([...[...open].filter((key) => !left.has(key)), ...moved.flatMap((it) => keys.get(placeOf(it)) ?? [])]);
}
