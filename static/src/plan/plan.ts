/** A plan document, indexed for drawing. Names come from users' files, so they are only ever keys of Maps. */

import type { Mesh, Move, Phase, PlanDocument } from "../api/documents";
import { assignHues } from "./hues";
import { buildScopes } from "./scopes";
import { placementEntries, type Scope, type Tensor } from "./tensor";

export interface Plan extends Omit<PlanDocument, "tensors"> {
  /** In program order. */
  tensors: Map<string, Tensor>;
  moves: Move[];
  /** The scopes of each phase that has ops. In one tree, a module and its backward pass would make a loop. */
  phases: Map<Phase, Scope>;
  /** One of those: that of the forward pass, unless `inPhase` chose another. */
  root: Scope;
  /** For each axis group, an index into the palette. */
  hues: number[];
  /** Whether any op is off the default target, so that views should name targets. */
  namesTargets: boolean;
}

export function indexPlan(document: PlanDocument): Plan {
  const outputs = new Set(document.outputs);
  const tensors = new Map<string, Tensor>();
  for (const name of document.order) {
    const fields = document.tensors[name];
    if (!fields) continue;
    const links = { sources: [], consumers: [], inner: [], reads: [], derived: [] };
    const lists = { movesBefore: [], movesAfter: [], scopes: [] };
    tensors.set(name, { ...fields, ...links, ...lists, name, position: 0, isOutput: outputs.has(name) });
  }
  for (const tensor of tensors.values()) {
    tensor.sources = tensor.operands.flatMap((name) => tensors.get(name) ?? []);
    for (const source of new Set(tensor.sources)) source.consumers.push(tensor);
    tensor.host = tensor.inside === null ? undefined : tensors.get(tensor.inside);
    tensor.host?.inner.push(tensor);
    if (tensor.origin?.of) tensors.get(tensor.origin.of)?.derived.push(tensor);
  }
  for (const op of tensors.values()) {
    const others = op.inner.flatMap(({ sources }) => sources).filter((it) => !it.host && !op.sources.includes(it));
    op.reads = others.length ? [...op.sources, ...new Set(others)] : op.sources;
  }
  // With one microbatch, nothing reads a gradient's buffer. It is drawn in the op that fills it all the same.
  for (const op of tensors.values()) {
    const buffer = op.origin?.replaces ? tensors.get(op.origin.replaces) : undefined;
    if (buffer?.role !== "state" || buffer.consumers.length > 0) continue;
    buffer.consumers.push(op);
    op.reads = [buffer, ...op.reads];
  }
  const moves = [...document.collectives, ...document.transfers];
  for (const move of moves) tensors.get(move.op)?.[move.on === "result" ? "movesAfter" : "movesBefore"].push(move);
  const ordered = [...tensors.values()];
  const namesTargets = ordered.some(({ device }) => device !== "llvm");
  const root = buildScopes(ordered, "forward");
  const later = (["backward", "update"] as const).map((phase) => [phase, buildScopes(ordered, phase)] as const);
  return {
    ...document,
    tensors,
    moves,
    namesTargets,
    root,
    phases: new Map([["forward", root], ...later.filter(([, { tensors }]) => tensors.length > 0)]),
    hues: assignHues(document.groups, ordered),
  };
}

/** The plan as the pictures of one phase take it. */
export function inPhase(plan: Plan, phase: Phase): Plan {
  const root = plan.phases.get(phase) ?? plan.root;
  return root === plan.root ? plan : { ...plan, root };
}

export const meshOf = (plan: Plan, tensor: Tensor): Mesh | undefined => plan.meshes[tensor.mesh];

/** The first collective on an op's result. Those of its statistics leave the result as it is. */
export const finishingOf = (tensor: Tensor) => tensor.movesAfter.find(({ part }) => !part);

/** The tensor as its op leaves it, before the collectives on its result. */
export function asProduced(plan: Plan, tensor: Tensor): Tensor {
  const move = finishingOf(tensor);
  return move ? withPlacement(plan, tensor, move.before) : tensor;
}

/** The tensor as it goes on from a move. */
export function afterMove(plan: Plan, tensor: Tensor, move: Move): Tensor {
  return move.part && move.on === "result" ? asProduced(plan, tensor) : withPlacement(plan, tensor, move.after);
}

/** What a move's placements are those of: the tensor, or a part of its op such as each row's maximum. */
export function asMoved(tensor: Tensor, move?: Move): Tensor {
  const shape = move?.part?.shape;
  if (!shape) return tensor;
  const isKept = (axis: number) => shape.length === tensor.shape.length && shape[axis] === tensor.shape[axis];
  return { ...tensor, shape, groups: shape.map((_, axis) => (isKept(axis) ? (tensor.groups[axis] ?? null) : null)) };
}

/** The tensor as it stands on one side of a collective. */
function withPlacement(plan: Plan, tensor: Tensor, placement: string): Tensor {
  const entries = placementEntries(placement);
  const meshAxes = meshOf(plan, tensor)?.axes ?? [];
  const split_on = tensor.shape.map((_, axis) =>
    meshAxes.filter((_, index) => entries[index] === `S[${axis}]`).map(({ name }) => name),
  );
  return { ...tensor, placement, split_on };
}
