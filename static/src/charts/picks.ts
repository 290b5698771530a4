/** From a chart's points to the page's selection, and back. */

import { selectedKernel, selectionOfKernel } from "../kernels/state";
import { plan } from "../state/store";
import type { Selection } from "../state/view";
import type { Point } from "./plotly";

/** Null if the plan has been edited since, and no longer has the tensor. */
export function selectionOf(point: Point): Selection | null {
  if ("kernel" in point) return selectionOfKernel(point.kernel);
  const { tensor, kind, op } = point;
  if (!plan.value?.tensors.has(tensor)) return null;
  const moves = kind ? plan.value.moves.filter((move) => move.tensor === tensor) : [];
  const move = moves.find((each) => (op ? each.op === op : each.kind === kind)) ?? moves[0];
  return move ? { tensor, op: move.op } : { tensor };
}

export function isPicked(point: Point, picked: Selection | null, names: ReadonlySet<string>): boolean {
  if ("kernel" in point) return point.kernel === selectedKernel.value?.name;
  if (picked?.op === undefined) return names.has(point.tensor) || !!point.tensors?.some((name) => names.has(name));
  return point.kind !== undefined && point.tensor === picked.tensor && (point.op ?? picked.op) === picked.op;
}
