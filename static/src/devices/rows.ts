/** The rows of the Devices view: the program's scopes and ops with equal layers folded, or its kinds of op. */

import type { Move } from "../api/documents";
import { opNote, relativeName } from "../format";
import { foldMoves } from "../plan/families";
import { numberOf, runsOfEqualLayers, surroundsLayers } from "../plan/layers";
import { globMatches } from "../plan/patterns";
import type { Plan } from "../plan/plan";
import { isScope, type Scope, type Tensor } from "../plan/tensor";
import { isOp } from "./places";

export interface OpsRow {
  id: string;
  title: string;
  note: string;
  depth: number;
  /** Every op that it stands for, in all its layers. */
  ops: Tensor[];
  /** What a rule would name, one for each layer. Empty for a group that the page made up. */
  names: string[];
  /** The glob for all its `names`, where it has several. */
  family?: string;
  isSingleOp?: boolean;
  /** Only a scope has it. */
  isOpen?: boolean;
  /** Only the first of several equal layers has it. */
  fold?: { id: string; layers: number; isFolded: boolean };
}

export interface TransferRow {
  id: string;
  depth: number;
  move: Move;
  /** The same transfer in all the layers that have it. */
  members: Move[];
}

export type Row = OpsRow | TransferRow;

/** The user's choices by row id: which scopes are open, and which layers are folded. */
export type Choices = ReadonlyMap<string, boolean>;

const scopeId = ({ path, name }: Scope) => (path.at(-1) === name ? path : [...path, name]).join(".");

export const transfersOf = (op: Tensor) =>
  [...op.movesBefore, ...op.movesAfter].filter(({ kind }) => kind === "transfer");

/** Layers differ here only by their shapes and the targets that were asked for. Ops that only follow do not tell them apart. */
const askedTarget = (op: Tensor) => [op.shape, op.mesh, op.device_rule && op.device];

/** The rows inside `twins`, which are the same scope in equal layers. */
function rowsInside(plan: Plan, twins: Scope[], depth: number, choices: Choices): Row[] {
  const [parent] = twins;
  if (!parent) return [];
  const at = (indices: number[]) => twins.flatMap(({ children }) => indices.flatMap((index) => children[index] ?? []));

  function scopeRows(scopes: Scope[], title: string, fold?: OpsRow["fold"]): Row[] {
    const [first] = scopes;
    const ops = scopes.flatMap(({ tensors }) => tensors.filter(isOp));
    if (!first || ops.length === 0) return [];
    const id = scopeId(first);
    const isOpen = choices.get(id) ?? (fold?.isFolded || surroundsLayers(first));
    const names = first.path.at(-1) === first.name ? scopes.map(scopeId) : [];
    const row = { id, title, note: "", depth, ops, names, family: first.family, isOpen, fold };
    return [row, ...(isOpen ? rowsInside(plan, scopes, depth + 1, choices) : [])];
  }

  return runsOfEqualLayers(parent, () => askedTarget).flatMap((run) => {
    const [child, last] = [parent.children[run[0] ?? 0], parent.children[run.at(-1) ?? 0]];
    if (!child) return [];
    if (!isScope(child))
      return opRows(
        plan,
        at(run).filter((it): it is Tensor => !isScope(it)),
        parent,
        depth,
      );
    if (run.length === 1 || !last || !isScope(last)) return scopeRows(at(run).filter(isScope), child.name);
    const id = `layers ${scopeId(child)}`;
    const fold = { id, layers: run.length, isFolded: choices.get(id) ?? true };
    if (fold.isFolded) return scopeRows(at(run).filter(isScope), `${child.name}–${numberOf(last)}`, fold);
    return run.flatMap((index, order) =>
      scopeRows(at([index]).filter(isScope), parent.children[index]?.name ?? "", order ? undefined : fold),
    );
  });
}

function opRows(plan: Plan, ops: Tensor[], parent: Scope, depth: number): Row[] {
  const [op] = ops;
  if (!op) return [];
  const moves = foldMoves(plan, ops.flatMap(transfersOf));
  const transfers = (on: Move["on"]) =>
    moves.flatMap(({ first, members }, index) =>
      first.on === on ? [{ id: `transfer ${index} ${op.name}`, depth, move: first, members }] : [],
    );
  const title = relativeName(op.name, parent.path);
  const row = {
    id: `op ${op.name}`,
    title,
    note: opNote(op),
    depth,
    ops,
    names: ops.map(({ name }) => name),
    family: op.family,
    isSingleOp: true,
  };
  return [...transfers("operand"), ...(isOp(op) ? [row] : []), ...transfers("result")];
}

function everything(plan: Plan): OpsRow {
  return { id: "*", title: "Every op", note: "", depth: 0, ops: [...plan.tensors.values()].filter(isOp), names: ["*"] };
}

export const programRows = (plan: Plan, choices: Choices): Row[] => [
  everything(plan),
  ...rowsInside(plan, [plan.root], 0, choices),
];

/** The most frequent kinds first. */
export function kindRows(plan: Plan): OpsRow[] {
  const all = everything(plan);
  const kinds = [...new Set(all.ops.map(({ op }) => op))].map((kind) => ({
    id: `kind ${kind}`,
    title: kind,
    note: "",
    depth: 0,
    ops: all.ops.filter(({ op }) => op === kind),
    names: [`op:${kind}`],
  }));
  return [all, ...kinds.sort((a, b) => b.ops.length - a.ops.length)];
}

/** Patterns for the same tensor or scope in several layers: one glob, unless that would catch anything else. */
export function patternsFor(plan: Plan, { names, family: glob }: OpsRow): string[] {
  if (!glob || names.length < 2) return names;
  const wanted = new Set(names);
  const onlyWanted = [...plan.tensors.values()].every(({ name, scope }) => {
    const known = [name, ...scope.map((_, depth) => scope.slice(0, depth + 1).join("."))];
    return known.some((it) => wanted.has(it)) === known.some((it) => globMatches(glob, it));
  });
  return onlyWanted ? [glob] : names;
}
