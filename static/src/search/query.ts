/**
 * The search language. Every term must hold of a tensor:
 *
 *     q_proj   *.mlp.*      part of its name, or a glob for all or part of it
 *     matmul   weight       its op, role, element type or target, or a collective at its op; `op:add` is only the op
 *     [1, *, 384]   8x128   its whole shape; a lone number is the size of any axis
 *     inner                 it lies within an op, as attention's scores do
 *     S[1]   R   P   split  an entry of its placement
 */

import type { Move } from "../api/documents";
import { globMatches } from "../plan/patterns";
import { asProduced, type Plan } from "../plan/plan";
import { isSplit, movesOf, placementEntries, type Tensor } from "../plan/tensor";

type Test = (tensor: Tensor) => boolean;

const TERM = /[[(][^\])]*[\])]?|[^\s,]+/g;
const SHAPE = /^(?:[[(][\d\s,*?]*[\])]?|(?:\d+|[*?])(?:[x×](?:\d+|[*?]))+)$/;

/** The tensors that match, in program order, with one of exactly that name first. */
export function findTensors(plan: Plan, query: string): Tensor[] {
  const tests = (query.match(TERM) ?? []).map((term) => testOf(plan, term));
  if (tests.length === 0) return [];
  const named = plan.tensors.get(query.trim());
  const found = [...plan.tensors.values()].filter((tensor) => tensor !== named && tests.every((test) => test(tensor)));
  return named ? [named, ...found] : found;
}

/** The strictest reading of a term that finds anything. */
function testOf(plan: Plan, term: string): Test {
  const tensors = [...plan.tensors.values()];
  return readingsOf(plan, term).find((test) => tensors.some(test)) ?? (() => false);
}

/** Without what may or may not stand between words, so that `allreduce` is `all-reduce` and `all_reduce`. */
const joined = (text: string) => text.toLowerCase().replace(/[-_./]/g, "");

function readingsOf(plan: Plan, term: string): Test[] {
  const word = term.toLowerCase();
  if (SHAPE.test(word)) return [shapeTest(word)];
  if (/^\d+$/.test(word)) return [({ shape }) => shape.includes(Number(word))];
  if (/^(R|P|[Ss]\[\d+\])$/.test(term)) {
    const entriesOf = (tensor: Tensor) =>
      placementEntries((term === "P" ? asProduced(plan, tensor) : tensor).placement);
    return [(tensor) => entriesOf(tensor).includes(term.toUpperCase())];
  }
  if (word.startsWith("op:")) {
    return [({ op }) => [op, op.split(".").at(-1) ?? ""].map(joined).includes(joined(word.slice(3)))];
  }
  const loose = `*${joined(word)}*`;
  const isAlike: Test = ({ name, op }) => loose !== "**" && [name, op].some((it) => globMatches(loose, joined(it)));
  if (word.includes("*")) {
    const matching = (glob: string) => (tensor: Tensor) => globMatches(glob, tensor.name.toLowerCase());
    return [matching(word), matching(`*${word}`), matching(`*${word}*`), isAlike];
  }
  const isKind = ({ kind }: Move) => [joined(kind), `${joined(kind)}s`, ...kind.split("_")].includes(joined(word));
  const isPart: Test = (tensor) =>
    tensor.name.toLowerCase().includes(word) ||
    tensor.op.includes(word) ||
    [tensor.role, tensor.dtype, tensor.device, tensor.device.split(":")[0]].includes(word) ||
    (word === "inner" && tensor.host !== undefined) ||
    (word === "split" && isSplit(tensor)) ||
    movesOf(tensor).some(isKind);
  return [isPart, isAlike];
}

/** Until its bracket is closed, a shape matches those that start with it. */
function shapeTest(term: string): Test {
  const sizes = term.match(/\d+|[*?]/g) ?? [];
  const isOpen = /^[[(][^\])]*$/.test(term);
  return ({ shape }) =>
    (isOpen ? shape.length >= sizes.length : shape.length === sizes.length) &&
    sizes.every((size, axis) => "*?".includes(size) || Number(size) === shape[axis]);
}
