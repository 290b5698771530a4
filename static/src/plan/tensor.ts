/** Tensors and scopes, linked to each other. */

import type { Move, Phase, TensorDocument } from "../api/documents";

export interface Tensor extends TensorDocument {
  name: string;
  isOutput: boolean;
  sources: Tensor[];
  consumers: Tensor[];
  /** The tensors within its op, as scores are within attention, and for one of those the op. */
  inner: Tensor[];
  host?: Tensor;
  /** Its sources, and then whatever else its inner tensors read from outside. */
  reads: Tensor[];
  /** What the backward pass and the update derive from it: its gradient and that one's terms, copies and state. */
  derived: Tensor[];
  /** Moves of this op's operands, and of its result. */
  movesBefore: Move[];
  movesAfter: Move[];
  /** The scopes that hold it, outermost first, without the root. A weight is held where it is first used. */
  scopes: Scope[];
  /** Its place among the children of the program's scope that it is drawn in. */
  position: number;
}

export interface Scope {
  name: string;
  path: string[];
  /** The key of its open state. Scopes in the same place of equal layers share one, and so open together. */
  key: string;
  /** The glob that its dotted path shares with the same scope of the other layers. */
  family: string;
  /** Whether it is numbered, as `layers.3` is. A layer may hold others. */
  isLayer: boolean;
  children: (Scope | Tensor)[];
  /** Everything below that has a box of its own, in program order. */
  tensors: Tensor[];
  /** The run of equal sibling layers that it belongs to, itself included. */
  stack?: Scope[];
  /** Whether it is just a stretch of a scope that has too many children to draw. */
  isPart?: boolean;
}

export const isScope = (child: Scope | Tensor): child is Scope => "children" in child;

/** Weights, state and constants are drawn inside the ops that read them, and inner tensors inside their own. */
export const isInlined = (tensor: Tensor) =>
  tensor.host !== undefined ||
  (tensor.role !== "activation" && tensor.role !== "input" && tensor.consumers.length > 0 && !tensor.isOutput);

/** The op that computes a tensor. */
export const opOf = (tensor: Tensor) => tensor.host ?? tensor;

/** The phase whose picture has a tensor. */
export const phaseOf = (tensor: Tensor): Phase => ((isInlined(tensor) && tensor.consumers[0]) || tensor).phase;

/** Whether it is drawn among the recomputed ops of its layer or module, apart from the gradients. */
export const isRecomputed = ({ origin, scope }: Tensor) => origin?.kind === "recomputed" && scope.length > 0;

/** Each phase has a picture of its own, so only these readers can be joined to a tensor by a wire. */
export const readersInPhase = (tensor: Tensor) => tensor.consumers.filter(({ phase }) => phase === tensor.phase);

export const isSplit = (tensor: Tensor) => tensor.split_on.some((meshAxes) => meshAxes.length > 0);

export const movesOf = (op: Tensor) => [...op.movesBefore, ...op.movesAfter];

export const placementEntries = (placement: string) => placement.split(",").map((entry) => entry.trim());

/** `S[1]/64` splits the axis that `S[1]` does. */
export const withoutStripes = (entry = "") => entry.replace(/\/.*/, "");

export const isPartial = (placement: string) => placementEntries(placement).includes("P");

/** The distinct weights that these ops read. */
export function weightsOf(ops: Tensor[]): Tensor[] {
  return [...new Set(ops.flatMap((op) => op.reads.filter((source) => source.role === "weight")))];
}
