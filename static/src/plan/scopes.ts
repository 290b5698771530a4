/** The tree of a program's scopes, with runs of equal layers found. */

import type { Phase } from "../api/documents";
import { relativeName } from "../format";
import { describeScope, holdsLayers, stackEqualLayers } from "./layers";
import { isInlined, isRecomputed, isScope, opOf, phaseOf, readersInPhase, type Scope, type Tensor } from "./tensor";

/** dagre takes seconds on a larger group, and overflows the stack on a much larger one. */
const MAX_CHILDREN = 200;
const PART_SIZE = 50;
const MIN_LOOSE_OPS = 4;
/** Everything that walks the tree recurses, and a file may nest its scopes without end. */
const MAX_DEPTH = 32;

export const scopeKey = (path: string[]) => JSON.stringify(path);

/** The same module opens by itself in each phase. */
const keyIn = (phase: Phase, path: string[]) => scopeKey(phase === "forward" ? path : [phase, ...path]);

/** Build the tree of one phase, and fill in the `scopes` of its tensors. */
export function buildScopes(all: Tensor[], phase: Phase): Scope {
  const tensors = all.filter((tensor) => phaseOf(tensor) === phase);
  const root = newScope([], keyIn(phase, []));
  const byKey = new Map<string, Scope>();
  for (const tensor of tensors.filter((tensor) => !isInlined(tensor))) {
    let parent = root;
    root.tensors.push(tensor);
    for (const name of drawnScope(tensor).slice(0, MAX_DEPTH)) {
      const path = [...parent.path, name];
      const key = keyIn(phase, path);
      let scope = byKey.get(key);
      if (!scope) {
        scope = newScope(path, key);
        byKey.set(scope.key, scope);
        parent.children.push(scope);
      }
      scope.tensors.push(tensor);
      parent = scope;
    }
    tensor.position = parent.children.push(tensor);
  }
  for (const scope of byKey.values()) describeScope(scope);
  finish(root, []);
  for (const tensor of tensors.filter(isInlined))
    tensor.scopes = opOf(tensor.host ?? tensor.consumers[0] ?? tensor).scopes;
  return root;
}

/** Exporters lose some ops' scopes. One whose neighbours all lie deeper is drawn among them, or wires would loop. */
function drawnScope(op: Tensor): string[] {
  // A layer is computed again before its backward pass, which then goes through the same modules in reverse.
  if (isRecomputed(op)) return op.scope.toSpliced(op.layer.length, 0, "recomputed");
  const sources = op.sources.filter((source) => !isInlined(source) && source.phase === op.phase);
  const [first, readers] = [sources[0]?.scope, readersInPhase(op)];
  if (!first || readers.length === 0) return op.scope;
  const neighbours = [...sources, ...readers];
  const fork = first.findIndex((name, depth) => neighbours.some(({ scope }) => scope[depth] !== name));
  const shared = fork < 0 ? first : first.slice(0, fork);
  return op.scope.every((name, depth) => shared[depth] === name) ? shared : op.scope;
}

function newScope(path: string[], key: string): Scope {
  return {
    name: path.at(-1) ?? "",
    path,
    key,
    family: path.join("."),
    isLayer: false,
    children: [],
    tensors: [],
  };
}

function finish(scope: Scope, scopes: Scope[]): void {
  if (scope.children.some(holdsLayers)) scope.children = bundleLooseOps(scope);
  while (scope.children.length > MAX_CHILDREN) scope.children = splitIntoParts(scope);
  for (const child of scope.children) {
    if (isScope(child)) finish(child, [...scopes, child]);
    else child.scopes = scopes;
  }
  stackEqualLayers(scope);
}

/** A group that the page makes up, inside a scope of the program. */
function newPart(scope: Scope, name: string, children: Scope["children"]): Scope {
  const tensors = children.flatMap((child) => (isScope(child) ? child.tensors : [child]));
  const key = keyIn(tensors[0]?.phase ?? "forward", [...scope.path, name]);
  return { ...newScope(scope.path, key), name, children, tensors };
}

/** Beside a model's layers, a run of ops with no scope is bookkeeping, such as making a mask. It becomes one box. */
function bundleLooseOps(scope: Scope): Scope["children"] {
  const runs: (Scope | Tensor[])[] = [];
  for (const child of scope.children) {
    const run = runs.at(-1);
    if (isScope(child)) runs.push(child);
    else if (Array.isArray(run) && run[0]?.role === "activation" && child.role === "activation") run.push(child);
    else runs.push([child]);
  }
  return runs.flatMap((run): Scope["children"] => {
    if (!Array.isArray(run)) return [run];
    const ends = [run[0], run.at(-1)].map((op) => relativeName(op?.name ?? "", scope.path));
    return run.length < MIN_LOOSE_OPS ? run : [newPart(scope, ends.join(" … "), run)];
  });
}

function splitIntoParts(scope: Scope): Scope[] {
  const parts: Scope[] = [];
  let done = 0;
  for (let start = 0; start < scope.children.length; start += PART_SIZE) {
    const children = scope.children.slice(start, start + PART_SIZE);
    const size = children.reduce((sum, child) => sum + (isScope(child) ? child.tensors.length : 1), 0);
    parts.push({ ...newPart(scope, `ops ${done + 1}–${done + size}`, children), isPart: true });
    done += size;
  }
  return parts;
}
