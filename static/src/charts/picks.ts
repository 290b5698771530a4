/** From a chart's points to the page's selection, and back. */

import { loadedLayout, loadLayout } from "../finder/layouts/ranking";
import { loadedIndex, loadFound } from "../finder/state";
import { selectedKernel, selectionOfKernel } from "../kernels/state";
import { serveBatch } from "../state/serving";
import { plan, select, selectedNames, selectedTensor, selection } from "../state/store";
import type { Selection } from "../state/view";
import type { Point } from "./plotly";

/** What a click does. A plan that a search found or a batch is loaded, and anything else is selected. */
export function choose(point: Point): void {
  if ("point" in point) loadFound(point.point);
  else if ("layout" in point) loadLayout(point.layout);
  else if ("batch" in point) serveBatch(point.batch);
  else select(selectionOf(point));
}

/** Null if the plan has been edited since, and no longer has the tensor. */
function selectionOf(
  point: Exclude<Point, { point: number } | { layout: number } | { batch: number }>,
): Selection | null {
  if ("kernel" in point) return selectionOfKernel(point.kernel);
  const { tensor, kind, op } = point;
  if (!plan.value?.tensors.has(tensor)) return null;
  const moves = kind ? plan.value.moves.filter((move) => move.tensor === tensor) : [];
  const move = moves.find((each) => (op ? each.op === op : each.kind === kind)) ?? moves[0];
  return move ? { tensor, op: move.op } : { tensor };
}

export function isPicked(point: Point): boolean {
  if ("point" in point) return point.point === loadedIndex.value;
  if ("layout" in point) return point.layout === loadedLayout.value;
  if ("batch" in point) return false;
  if ("kernel" in point) return point.kernel === selectedKernel.value?.name;
  const [picked, names] = [selection.value, selectedNames.value];
  const isLit = (name: string) => names.has(name) || name === selectedTensor.value?.inside;
  if (picked?.op === undefined) return isLit(point.tensor) || !!point.tensors?.some(isLit);
  return point.kind !== undefined && point.tensor === picked.tensor && (point.op ?? picked.op) === picked.op;
}
