/** Turns a plan and the set of open groups into boxes and the edges between them. Nothing here has a position. */

import type { Move } from "../api/documents";
import { afterMove, asProduced, type Plan } from "../plan/plan";
import { isInlined, isScope, type Scope, type Tensor } from "../plan/tensor";
import { type Box, broadcastOf, groupBox, isStub, moveBox, opBox } from "./boxes";

const MAX_PARALLEL_EDGES = 4;

export interface Edge {
  from: string;
  to: string;
  /** The tensor as it stands on this edge. */
  tensor: Tensor;
}

export interface Diagram {
  plan: Plan;
  boxes: Box[];
  edges: Edge[];
  /** The box that shows an op or a move: its own, or the closed group around it. */
  homes: Map<Tensor | Move, Box>;
}

/** A scope around everything but the program's inputs says nothing, so its content takes its place. */
function unwrapped(children: Scope["children"]): Scope["children"] {
  const inputs = children.filter((child) => !isScope(child) && child.role === "input");
  const last = children.at(-1);
  const isWrapper = inputs.length > 0 && inputs.length === children.length - 1 && last && isScope(last);
  return isWrapper ? unwrapped([...inputs, ...last.children]) : children;
}

/** The children that are drawn: one layer for each stack, and no wrapper around a single child. */
export function drawnChildren(scope: Scope, preferred: readonly Scope[]): (Scope | Tensor)[] {
  const isShown = (layer: Scope) => layer === (layer.stack?.find((it) => preferred.includes(it)) ?? layer.stack?.[0]);
  return unwrapped(scope.children)
    .filter((child) => !isScope(child) || !child.stack || isShown(child))
    .map((child) => {
      if (!isScope(child) || child.stack) return child;
      const [only, second] = drawnChildren(child, preferred);
      return only && !second ? only : child;
    });
}

/** A stack shows its first layer, unless one of its layers is in `preferred`. */
export function buildDiagram(plan: Plan, open: ReadonlySet<string>, preferred: readonly Scope[]): Diagram {
  const homes = new Map<Tensor | Move, Box>();
  /** For an op of a stack's hidden layer, the same op of the layer shown. */
  const twins = new Map<Tensor, Tensor>();
  const stubs = new Map<Tensor, string>();
  for (const tensor of plan.root.tensors) {
    const readers = broadcastOf(tensor);
    if (readers) stubs.set(tensor, readers);
  }

  function boxesOfOp(op: Tensor, parent: Scope): Box[] {
    const place = (subject: Tensor | Move, box: Box) => {
      homes.set(subject, box);
      return box;
    };
    const placeMove = (move: Move, index: number) => {
      const unwired = op.sources.find((it) => it.name === move.tensor && (isInlined(it) || isStub(it, op, stubs)));
      return place(move, moveBox(move, `move ${move.on} ${index} ${op.name}`, unwired));
    };
    return [
      ...op.movesBefore.map(placeMove),
      place(op, opBox(plan, op, parent, stubs)),
      ...op.movesAfter.map(placeMove),
    ];
  }

  function boxesOfScope(scope: Scope): Box[] {
    return drawnChildren(scope, preferred).flatMap((child) => {
      if (!isScope(child)) return boxesOfOp(child, scope);
      for (const layer of child.stack?.filter((layer) => layer !== child) ?? []) {
        for (const [index, op] of layer.tensors.entries()) twins.set(op, child.tensors[index] ?? op);
      }
      if (open.has(child.key)) return [groupBox(plan, child, scope, stubs, boxesOfScope(child))];
      const box = groupBox(plan, child, scope, stubs);
      for (const op of child.tensors) for (const it of [op, ...op.movesBefore, ...op.movesAfter]) homes.set(it, box);
      return [box];
    });
  }

  const boxes = boxesOfScope(plan.root);
  return { plan, boxes, homes, edges: connect(plan, homes, twins, stubs) };
}

function connect(plan: Plan, homes: Diagram["homes"], twins: Map<Tensor, Tensor>, stubs: Map<Tensor, string>): Edge[] {
  const edges = new Map<string, Edge>();
  const parallel = new Map<string, number>();
  const shown = (op: Tensor): Tensor => (twins.has(op) ? shown(twins.get(op) ?? op) : op);

  /** Join a path of ops and moves. Each move on it changes how the tensor stands. */
  function chain(tensor: Tensor, path: (Tensor | Move)[]) {
    for (const [index, step] of path.entries()) {
      const next = path[index + 1];
      const [from, to] = [homes.get(step)?.id, next && homes.get(next)?.id];
      if (!from || !to || from === to) continue;
      const [pair, key] = [JSON.stringify([from, to]), JSON.stringify([from, to, tensor.name])];
      const drawn = parallel.get(pair) ?? 0;
      if (edges.has(key) || drawn === MAX_PARALLEL_EDGES) continue;
      parallel.set(pair, drawn + 1);
      const carried = "after" in step ? afterMove(plan, tensor, step) : asProduced(plan, tensor);
      edges.set(key, { from, to, tensor: carried });
    }
  }

  for (const op of plan.root.tensors) {
    const target = shown(op);
    if (target === op) chain(op, [op, ...op.movesAfter]);
    for (const [index, source] of op.reads.entries()) {
      const operand = target.reads[index] ?? source;
      const moves = target.movesBefore.filter((move) => move.tensor === operand.name);
      const origin = shown(source);
      if (isInlined(source) || isStub(source, op, stubs) || crossesStack(source, op))
        chain(operand, [...moves, target]);
      else chain(origin, [origin.movesAfter.at(-1) ?? origin, ...moves, target]);
    }
  }
  return [...edges.values()];
}

/** An edge from one layer of a stack to another would be a loop in the picture. */
function crossesStack(source: Tensor, target: Tensor): boolean {
  const fork = source.scopes.findIndex((scope, depth) => scope !== target.scopes[depth]);
  const stack = source.scopes[fork]?.stack;
  return stack !== undefined && stack === target.scopes[fork]?.stack;
}
