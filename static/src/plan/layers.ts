/** Which layers are equal. The server says which scopes are layers, in each tensor's `layer` and `family`. */

import { isScope, movesOf, type Scope, type Tensor } from "./tensor";

/** Fill in a scope's `family` and `isLayer`. `layer` is only the outermost layer, so inner ones go by the family. */
export function describeScope(scope: Scope): void {
  const dotted = scope.path.join(".");
  const member = scope.tensors.find(({ name }) => name.startsWith(`${dotted}.`));
  scope.family = member?.family.split(".", dotted.split(".").length).join(".") ?? dotted;
  scope.isLayer = scope.family.endsWith(".*") || scope.tensors.some(({ layer }) => layer.join(".") === dotted);
}

export const holdsLayers = (child: Scope | Tensor): boolean =>
  isScope(child) && (child.isLayer || child.children.some(holdsLayers));

/** Lists start with these open, so that a model's layers show, each of them closed. */
export const surroundsLayers = (scope: Scope) => holdsLayers(scope) && !scope.isLayer;

/** The outermost layer that a tensor is drawn in. */
export const layerOf = (tensor: Tensor) => tensor.scopes.find(({ isLayer }) => isLayer);

export const numberOf = (layer: Scope) => layer.name.split(".").at(-1);

/** What a view shows of each op of a layer. */
type Likeness = (layer: Scope) => (op: Tensor) => unknown;

/** A scope's children as runs of indices. Neighbouring layers share a run if their scopes and ops are alike. */
export function runsOfEqualLayers({ children }: Scope, likeness: Likeness): number[][] {
  const signatures = children.map((child) => (isScope(child) && child.isLayer ? signatureOf(child, likeness) : null));
  const runs: number[][] = [];
  for (const [index, signature] of signatures.entries()) {
    if (signature !== null && signature === signatures[index - 1]) runs.at(-1)?.push(index);
    else runs.push([index]);
  }
  return runs;
}

function signatureOf(layer: Scope, likeness: Likeness): string {
  const look = likeness(layer);
  const outline = (child: Scope | Tensor): unknown =>
    isScope(child) ? [child.path.slice(layer.path.length), child.children.map(outline)] : [child.op, look(child)];
  return JSON.stringify([layer.name.split(".").slice(0, -1), outline(layer)]);
}

/** Pictures show wiring, shapes, placements and collectives. */
const asDrawn: Likeness = (layer) => {
  const position = new Map(layer.tensors.map((tensor, index) => [tensor, index]));
  const look = (it: Tensor) => [it.shape, it.dtype, it.placement, it.local_shape, it.mesh, it.device];
  return (op) => [
    position.get(op),
    look(op),
    op.inner.map(look),
    op.reads.map((source) => position.get(source) ?? look(source)),
    movesOf(op).map((move) => [move.kind, move.on, move.mesh_axes, move.sent_bytes]),
  ];
};

/** Fill in the `stack` of each child that would be drawn as its neighbour is. */
export function stackEqualLayers(parent: Scope): void {
  for (const run of runsOfEqualLayers(parent, asDrawn).filter((run) => run.length > 1)) {
    const stack = run.flatMap((index) => parent.children[index] ?? []).filter(isScope);
    for (const layer of stack) {
      layer.stack = stack;
      shareKeys(stack[0] ?? layer, layer);
    }
  }
}

function shareKeys(first: Scope, twin: Scope): void {
  twin.key = first.key;
  twin.children.forEach((child, index) => {
    const original = first.children[index];
    if (original && isScope(original) && isScope(child)) shareKeys(original, child);
  });
}
