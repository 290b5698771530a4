/** The tree of a program's scopes, with runs of equal layers found. */

import { relativeName } from "../format";
import { movesOf, type Tensor } from "./plan";

/** dagre takes seconds on a larger group, and overflows the stack on a much larger one. */
const MAX_CHILDREN = 200;
const PART_SIZE = 50;
const MIN_LOOSE_OPS = 4;

export interface Scope {
  name: string;
  path: string[];
  /** The key of its open state. Scopes in the same place of equal layers share one, and so open together. */
  key: string;
  children: (Scope | Tensor)[];
  /** Everything below that has a box of its own, in program order. */
  tensors: Tensor[];
  /** The run of equal sibling layers that it belongs to, itself included. */
  stack?: Scope[];
  /** Whether it is just a stretch of a scope that has too many children to draw. */
  isPart?: boolean;
}

export const isScope = (child: Scope | Tensor): child is Scope => "children" in child;

export const isLayerName = (name: string) => /(^|\.)\d+$/.test(name);

export const scopeKey = (path: string[]) => JSON.stringify(path);

/** Weights and constants are drawn inside the ops that read them. */
export const isInlined = (tensor: Tensor) =>
  (tensor.role === "weight" || tensor.role === "constant") && tensor.consumers.length > 0 && !tensor.isOutput;

/** Build the tree and fill in each tensor's `scopes`. */
export function buildScopes(tensors: Tensor[]): Scope {
  const root = newScope([]);
  const byKey = new Map<string, Scope>();
  for (const tensor of tensors.filter((tensor) => !isInlined(tensor))) {
    let parent = root;
    root.tensors.push(tensor);
    for (const name of drawnScope(tensor)) {
      const path = [...parent.path, name];
      let scope = byKey.get(scopeKey(path));
      if (!scope) {
        scope = newScope(path);
        byKey.set(scope.key, scope);
        parent.children.push(scope);
      }
      scope.tensors.push(tensor);
      parent = scope;
    }
    tensor.position = parent.children.push(tensor);
  }
  finish(root, []);
  for (const tensor of tensors.filter(isInlined)) tensor.scopes = tensor.consumers[0]?.scopes ?? [];
  return root;
}

/** Exporters lose some ops' scopes. One whose neighbours all lie deeper is drawn among them, or wires would loop. */
function drawnScope(op: Tensor): string[] {
  const sources = op.sources.filter((source) => !isInlined(source));
  const first = sources[0]?.scope;
  if (!first || op.consumers.length === 0) return op.scope;
  const neighbours = [...sources, ...op.consumers];
  const fork = first.findIndex((name, depth) => neighbours.some(({ scope }) => scope[depth] !== name));
  const shared = fork < 0 ? first : first.slice(0, fork);
  return op.scope.every((name, depth) => shared[depth] === name) ? shared : op.scope;
}

function newScope(path: string[]): Scope {
  return { name: path.at(-1) ?? "", path, key: scopeKey(path), children: [], tensors: [] };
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

export const holdsLayers = (child: Scope | Tensor): boolean =>
  isScope(child) && (isLayerName(child.name) || child.children.some(holdsLayers));

/** A group that the page makes up, inside a scope of the program. */
function newPart(scope: Scope, name: string, children: Scope["children"]): Scope {
  const tensors = children.flatMap((child) => (isScope(child) ? child.tensors : [child]));
  return { name, path: scope.path, key: scopeKey([...scope.path, name]), children, tensors };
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

function stackEqualLayers(parent: Scope): void {
  let run: Scope[] = [];
  let runSignature = "";
  for (const child of parent.children) {
    if (!isScope(child) || !isLayerName(child.name)) {
      run = [];
      continue;
    }
    const signature = signatureOf(child);
    const first = run[0];
    if (first && signature === runSignature) {
      run.push(child);
      first.stack = child.stack = run;
      shareKeys(first, child);
    } else {
      run = [child];
      runSignature = signature;
    }
  }
}

/** Equal for layers that would be drawn alike: the same ops, wiring, shapes, placements and collectives. */
function signatureOf(layer: Scope): string {
  const position = new Map(layer.tensors.map((tensor, index) => [tensor, index]));
  const look = (tensor: Tensor) => [
    tensor.shape,
    tensor.dtype,
    tensor.placement,
    tensor.local_shape,
    tensor.mesh,
    tensor.device,
  ];
  const ops = layer.tensors.map((tensor) => [
    tensor.op,
    drawnScope(tensor).slice(layer.path.length),
    look(tensor),
    tensor.sources.map((source) => position.get(source) ?? look(source)),
    movesOf(tensor).map((move) => [move.kind, move.on, move.mesh_axes, move.sent_bytes]),
  ]);
  return JSON.stringify([layer.name.replace(/\d+$/, ""), ops]);
}

function shareKeys(first: Scope, twin: Scope): void {
  twin.key = first.key;
  twin.children.forEach((child, index) => {
    const original = first.children[index];
    if (original && isScope(original) && isScope(child)) shareKeys(original, child);
  });
}

/** The scope's path as far as its layer, or null outside any layer. */
export function layerPath(tensor: Tensor): string[] | null {
  return tensor.scopes.find((scope) => isLayerName(scope.name))?.path ?? null;
}

/** The distinct weights that these ops read. */
export function weightsOf(ops: Tensor[]): Tensor[] {
  return [...new Set(ops.flatMap((op) => op.sources.filter((source) => source.role === "weight")))];
}
