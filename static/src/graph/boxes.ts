/** The boxes of the graph: what each one says, and how large that makes it. */

import type { Move } from "../api/documents";
import { count, countMoves, formatSent, moveTitle, opNote, relativeName } from "../format";
import { CHARACTER_WIDTH, chipsWidth } from "../pictures/measures";
import { layerOf } from "../plan/layers";
import { asProduced, finishingOf, meshOf, type Plan } from "../plan/plan";
import {
  isInlined,
  isRecomputed,
  isSplit,
  movesOf,
  opOf,
  readersInPhase,
  type Scope,
  type Tensor,
  weightsOf,
} from "../plan/tensor";

// These match graph.css.
export const HEADER_HEIGHT = 25;
export const ROW_HEIGHT = 21;
const BOX_PADDING = 5;
const MOVE_HEIGHT = 28;

const MIN_WIDTH = 176;
const MAX_TITLE_LENGTH = 30;
const MAX_LABEL_LENGTH = 20;
const MAX_GROUP_ROWS = 2;
const MAX_SMALL_MODULE = 4;
const MAX_OPERAND_ROWS = 12;
const MAX_WIRED_CONSUMERS = 8;
const MAX_WIRED_DISTANCE = 100;

/** A tensor shown inside a box. A stub stands for a wire that is not drawn. */
export interface Row {
  kind: "weight" | "stub" | "inner" | "result";
  label: string;
  tensor: Tensor;
}

interface Sized {
  id: string;
  width: number;
  height: number;
}

export interface OpBox extends Sized {
  kind: "op";
  tensor: Tensor;
  title: string;
  note: string;
  /** Where it runs, if the plan has anything to say about that. */
  targets: string;
  rows: Row[];
}

export interface MoveBox extends Sized {
  kind: "move";
  move: Move;
  title: string;
  note: string;
}

/** A scope. Closed, it sums up its content; open, it has `children`, and its size is only a minimum. */
export interface GroupBox extends Sized {
  kind: "group";
  scope: Scope;
  title: string;
  note: string;
  targets: string;
  rows: Row[];
  moves: Move[];
  children?: Box[];
}

export type Box = OpBox | MoveBox | GroupBox;

/** The row over which a line says that the inner tensors are never stored, or -1. */
export const captionedRow = (rows: Row[]) => rows.findIndex(({ kind }) => kind === "inner");

export const childrenOf = (box: Box) => (box.kind === "group" ? box.children : undefined);

/** How many layers, or failing that ops, read a tensor whose wires would cross the whole picture. Else null. */
export function broadcastOf(tensor: Tensor): string | null {
  const consumers = readersInPhase(tensor);
  const layers = new Set(consumers.map(layerOf).filter((layer) => layer && layer !== layerOf(tensor)));
  if (layers.size > 1) return count(layers.size, "layer");
  const readers = new Set(consumers.map(opOf)).size;
  return readers > MAX_WIRED_CONSUMERS ? count(readers, "op") : null;
}

/** In a long flat scope, a wire to an op far below would pass hundreds of boxes, and make layout take minutes. */
const isFar = (source: Tensor, reader: Tensor) =>
  reader.position - source.position > MAX_WIRED_DISTANCE &&
  !isInlined(source) &&
  `${source.scope}` === `${reader.scope}`;

/** What an earlier phase saved, or what was computed again in its place, is read from all over a module. */
const isKept = (source: Tensor, reader: Tensor) =>
  !isInlined(source) && (source.phase !== reader.phase || (isRecomputed(source) && !isRecomputed(reader)));

/** Whether `reader` shows `source` as a stub, with no wire. */
export const isStub = (source: Tensor, reader: Tensor, stubs: Map<Tensor, string>) =>
  stubs.has(source) || isFar(source, reader) || isKept(source, reader);

/** A small module around one contraction, such as a linear layer, stands for it. */
function mainOp({ tensors }: Scope): Tensor | undefined {
  const contractions = tensors.length <= MAX_SMALL_MODULE ? tensors.filter(({ contraction }) => contraction) : [];
  return contractions.length === 1 ? contractions[0] : undefined;
}

export const isHeavy = (box: OpBox | GroupBox) =>
  box.kind === "op" ? box.tensor.contraction : !box.children && Boolean(mainOp(box.scope));

const textWidth = (text: string, limit = MAX_TITLE_LENGTH) => Math.min(text.length, limit) * CHARACTER_WIDTH;

function measure(title: string, note: string, targets: string, rows: Row[], extraWidth = 0, extraRows = 0) {
  const header =
    textWidth(title) * 1.1 +
    textWidth(note, Infinity) * 0.92 +
    (targets ? textWidth(targets, Infinity) + 18 : 0) +
    extraWidth;
  const widths = rows.map(
    ({ label, tensor }) =>
      textWidth(label, label.endsWith(tensor.placement) ? Infinity : MAX_LABEL_LENGTH) + chipsWidth(tensor),
  );
  return {
    width: Math.ceil(Math.max(MIN_WIDTH, 34 + Math.max(header, ...widths))),
    height: HEADER_HEIGHT + (rows.length + extraRows) * ROW_HEIGHT + BOX_PADDING,
  };
}

const stubRow = (tensor: Tensor, scope: string[]): Row => ({
  kind: "stub",
  label: `↳ ${relativeName(tensor.name, scope)}`,
  tensor,
});

/** `stubs` are the tensors drawn without wires, each with a description of its readers. */
export function opBox(plan: Plan, tensor: Tensor, parent: Scope, stubs: Map<Tensor, string>): OpBox {
  const operands = [...new Set(tensor.reads)].flatMap((source): Row[] => {
    const label = relativeName(source.name, tensor.scope);
    if (isStub(source, tensor, stubs)) return [stubRow(source, tensor.scope)];
    const isScalarConstant = source.role === "constant" && source.shape.every((size) => size === 1);
    return isInlined(source) && !isScalarConstant ? [{ kind: "weight", label, tensor: source }] : [];
  });
  const rows = operands.slice(0, MAX_OPERAND_ROWS);
  const unlisted = operands.length - rows.length;
  for (const it of tensor.inner) rows.push({ kind: "inner", label: relativeName(it.name, tensor.scope), tensor: it });
  const produced = asProduced(plan, tensor);
  const label = rows.length ? `result ${produced.placement}` : produced.placement;
  const partial = `partial ${finishingOf(tensor)?.partial ?? "sum"}`;
  rows.push({ kind: "result", label: produced.placement === "P" ? partial : label, tensor: produced });

  const title = relativeName(tensor.name, parent.path);

  const farReaders = readersInPhase(tensor).filter((reader) => isFar(tensor, reader)).length;
  const readers = stubs.get(tensor) ?? (farReaders && count(farReaders, "op"));
  const notes = [
    opNote(tensor),
    unlisted > 0 && count(unlisted, "more operand"),
    plan.meshes.length > 1 && meshOf(plan, tensor)?.name,
    tensor.isOutput ? "output" : tensor.origin?.replaces ? "in place" : tensor.consumers.length === 0 && "unused",
    readers && `↳ ${readers}`,
  ];
  const note = notes.filter(Boolean).join(" · ");
  const targets = plan.namesTargets ? tensor.device : "";
  return {
    kind: "op",
    id: `op ${tensor.name}`,
    tensor,
    title,
    note,
    targets,
    rows,
    ...measure(title, note, targets, rows, 0, tensor.inner.length ? 1 : 0),
  };
}

export function moveBox(move: Move, id: string, ofInlined: Tensor | undefined): MoveBox {
  const title = moveTitle(move);
  const subject = ofInlined ? `${relativeName(ofInlined.name, ofInlined.scope)} · ` : "";
  const note = subject + formatSent(move);
  const width = Math.ceil(Math.max(MIN_WIDTH, textWidth(title, Infinity) + textWidth(note) + 44));
  return { kind: "move", id, move, title, note, width, height: MOVE_HEIGHT };
}

export function groupBox(
  plan: Plan,
  scope: Scope,
  parent: Scope,
  stubs: Map<Tensor, string>,
  children?: Box[],
): GroupBox {
  const title = scope.path.slice(parent.path.length).join(".") || scope.name;
  const common = { kind: "group", id: `group ${scope.key}`, scope, title } as const;
  if (children) {
    const note = scope.stack ? `one of ${scope.stack.length} equal layers` : "";
    return {
      ...common,
      note,
      targets: "",
      rows: [],
      moves: [],
      children,
      ...measure(title, note, "", [], scope.stack ? 70 : 30),
    };
  }

  const inside = new Set(scope.tensors);
  const weights = weightsOf(scope.tensors);
  const isLast = (op: Tensor) => op.phase !== "forward" && readersInPhase(op).length === 0;
  const leaves = (op: Tensor) => op.isOutput || readersInPhase(op).some((reader) => !inside.has(opOf(reader)));
  const results = [...scope.tensors.filter((op) => isLast(op) && !leaves(op)), ...scope.tensors.filter(leaves)];
  const showsWeights = weights.length <= MAX_GROUP_ROWS;
  const unwired = new Set(
    scope.tensors.flatMap((op) => op.reads.filter((it) => isStub(it, op, stubs) && !inside.has(it))),
  );
  const rows = [
    ...[...unwired].slice(0, MAX_GROUP_ROWS).map((tensor) => stubRow(tensor, scope.path)),
    ...(showsWeights ? weights : []).map(
      (tensor): Row => ({ kind: "weight", label: relativeName(tensor.name, scope.path), tensor }),
    ),
    ...results.slice(-MAX_GROUP_ROWS).map(
      (tensor): Row => ({
        kind: "result",
        label: results.length > 1 ? relativeName(tensor.name, scope.path) : `result ${tensor.placement}`,
        tensor,
      }),
    ),
  ];
  const moves = (scope.stack ?? [scope]).flatMap(({ tensors }) => tensors.flatMap(movesOf));
  const split = showsWeights ? 0 : weights.filter(isSplit).length;
  const readers = results.map((op) => stubs.get(op)).find(Boolean);
  const notes = [
    mainOp(scope)?.op,
    count(scope.tensors.length, "op"),
    split && `${count(split, "weight")} split`,
    results.some((op) => op.isOutput) && "output",
    readers && `↳ ${readers}`,
  ];
  const note = notes.filter(Boolean).join(" · ");
  const targets = plan.namesTargets ? [...new Set(scope.tensors.map(({ device }) => device))].join(" + ") : "";
  const size = measure(title, note, targets, rows, scope.stack ? 56 : 16, moves.length ? 1 : 0);
  return {
    ...common,
    note,
    targets,
    rows,
    moves,
    ...size,
    width: Math.max(size.width, textWidth(countMoves(moves)) + 40),
  };
}
