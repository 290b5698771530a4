/** The metro map of a plan: a row for each tensor and move, and a line through the axes of each group. */

import type { Move } from "../api/documents";
import { NEVER_STORED, opNote, relativeName } from "../format";
import { chipsWidth } from "../pictures/measures";
import { layerOf, numberOf } from "../plan/layers";
import { asProduced, type Plan } from "../plan/plan";
import { isInlined, isPartial, opOf, type Scope, type Tensor } from "../plan/tensor";

const MIN_LANE_WIDTH = 56;
const MAX_HEADING_WIDTH = 112;
const LANE_GAP = 14;
const MIN_FOLDED_STACK = 3;

/** A section's `layers` is how many it stands for. */
export type MetroRow =
  | { kind: "section"; label: string; layers: number }
  | { kind: "fold"; label: string; layers: Scope[] }
  | { kind: "move"; move: Move; label: string }
  | { kind: "tensor"; tensor: Tensor; label: string; stations: Station[] };

/** Where a line meets a tensor. Attention scores have two axes on one line. */
export interface Station {
  line: Line;
  row: number;
  tensor: Tensor;
  axes: number[];
  isSplit: boolean;
}

export interface Line {
  group: number;
  lane: Lane;
  stations: Station[];
  first: number;
  last: number;
  /** Rows of the ops that sum over it while it is split, and so leave a partial sum. */
  sums: number[];
}

export interface Lane {
  width: number;
  lines: Line[];
}

export interface Metro {
  rows: MetroRow[];
  lanes: Lane[];
  rowOf: Map<string | Move, number>;
}

export function buildMetro(plan: Plan, rows: MetroRow[]): Metro {
  const rowOf = new Map<string | Move, number>();
  const lines = new Map<number, Line>();
  rows.forEach((row, index) => {
    if (row.kind === "move") rowOf.set(row.move, index);
    if (row.kind !== "tensor") return;
    const { tensor } = row;
    rowOf.set(tensor.name, index);
    for (const group of new Set(tensor.groups)) {
      if (group === null) continue;
      const line = lines.get(group) ?? {
        group,
        lane: { width: 0, lines: [] },
        stations: [],
        first: index,
        last: index,
        sums: [],
      };
      const axes = tensor.groups.flatMap((other, axis) => (other === group ? [axis] : []));
      const station = { line, row: index, tensor, axes, isSplit: axes.some((axis) => tensor.split_on[axis]?.length) };
      lines.set(group, line);
      line.last = index;
      line.stations.push(station);
      row.stations.push(station);
    }
    for (const group of summedGroups(tensor)) {
      const line = lines.get(group);
      line?.sums.push(index);
      if (line) line.last = index;
    }
  });
  return { rows, rowOf, lanes: assignLanes(plan, [...lines.values()]) };
}

export const isFoldable = ({ stack }: Scope) => (stack?.length ?? 0) >= MIN_FOLDED_STACK;

export const rowNote = (plan: Plan, tensor: Tensor) =>
  [tensor.host ? NEVER_STORED : opNote(tensor), plan.namesTargets && tensor.device].filter(Boolean).join(" · ");

function addToFold(rows: MetroRow[], layer: Scope): void {
  const last = rows.at(-1);
  const fold = last?.kind === "fold" && last.layers[0]?.stack === layer.stack ? last : null;
  if (!fold) rows.push({ kind: "fold", label: layer.path.join("."), layers: [layer] });
  else if (fold.layers.at(-1) !== layer) {
    fold.layers.push(layer);
    fold.label = `${fold.layers[0]?.path.join(".")} … ${numberOf(layer)}`;
  }
}

function summedGroups(op: Tensor): Set<number> {
  if (!isPartial(op.placement)) return new Set();
  const split = op.sources.flatMap(({ groups, split_on }) => groups.filter((_, axis) => split_on[axis]?.length));
  return new Set(split.filter((group): group is number => group !== null && !op.groups.includes(group)));
}

/**
 * Program order, with each weight and state just above its first reader. Constants are on no line, and are left out.
 * Of each stack that `folds`, only one layer has rows: the one in `preferred`, or the first.
 */
export function listRows(plan: Plan, folds: (layer: Scope) => boolean, preferred: readonly Scope[]): MetroRow[] {
  const rows: MetroRow[] = [];
  let section: string[] = [];
  const isFolded = (layer: Scope) =>
    folds(layer) && layer !== (preferred.find((it) => it.stack === layer.stack) ?? layer.stack?.[0]);
  for (const op of plan.root.tensors) {
    const folded = op.scopes.find(isFolded);
    if (folded) {
      addToFold(rows, folded);
      section = folded.path;
      continue;
    }
    const path = (op.scopes.at(-1)?.path ?? []).slice(0, (layerOf(op)?.path.length ?? 0) + 1);
    if (path.join(".") !== section.join(".")) {
      const layer = layerOf(op);
      const layers = (layer && folds(layer) && layer.stack?.length) || 1;
      rows.push({ kind: "section", label: path.join(".") || "top level", layers });
    }
    section = path;
    const tensorRow = (tensor: Tensor): MetroRow => {
      const label = relativeName(tensor.name, path);
      return { kind: "tensor", tensor: asProduced(plan, tensor), label, stations: [] };
    };
    const moveRow = (move: Move): MetroRow => ({ kind: "move", move, label: relativeName(move.tensor, path) });
    const weights = [...new Set(op.reads)].filter(
      (source) =>
        isInlined(source) &&
        (source.role === "weight" || source.role === "state") &&
        opOf(source.consumers.find(({ phase }) => phase === op.phase) ?? source) === op,
    );
    rows.push(...weights.map(tensorRow), ...op.movesBefore.map(moveRow));
    rows.push(...op.inner.map(tensorRow), tensorRow(op), ...op.movesAfter.map(moveRow));
  }
  return rows;
}

/** Each line takes the leftmost lane that has been free for a row. `lines` are in order of their first rows. */
function assignLanes(plan: Plan, lines: Line[]): Lane[] {
  const lanes: Lane[] = [];
  for (const line of lines) {
    const free = lanes.find((lane) => (lane.lines.at(-1)?.last ?? 0) + 1 < line.first);
    if (free) line.lane = free;
    else lanes.push(line.lane);
    line.lane.lines.push(line);
    const heading = (plan.groups[line.group]?.name?.length ?? 0) * 6.7 + LANE_GAP;
    line.lane.width = line.stations.reduce(
      (widest, { tensor, axes }) => Math.max(widest, chipsWidth(tensor, axes) + LANE_GAP),
      Math.max(MIN_LANE_WIDTH, line.lane.width, Math.min(MAX_HEADING_WIDTH, heading)),
    );
  }
  return lanes;
}
