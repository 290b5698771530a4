/** Which axis of one mesh is which of another. */

import type { Mesh, Pairs } from "../api/documents";

export const sizesOf = (mesh: Mesh | undefined): Pairs<number> =>
  mesh?.axes.map(({ name, size }) => [name, size]) ?? [];

/**
 * For each axis of `after`, its index in `before`, or -1 if it is new. Axes go by name. One is taken to be renamed only
 * if every other stays in its place, or if no name is left at all: dropping every split is never what was meant.
 *
 *     dp=2, tp=4  to  tp=4, pp=2    [1, -1]
 *     dp=2, tp=4  to  data=2, tp=8  [0, 1]
 *     fsdp=8      to  dp=2, tp=4    [0, -1]
 *     model=4     to  dp=2, tp=4    [-1, 0], since the size is the same
 */
export function originsOf(before: Pairs<number>, after: Pairs<number>): number[] {
  const named = after.map(([name]) => before.findIndex(([other]) => other === name));
  const hasMoved = named.some((origin, index) => origin >= 0 && origin !== index);
  if (before.length === after.length && !hasMoved) return [...after.keys()];
  if (named.some((origin) => origin >= 0)) return named;

  const left = [...before.keys()];
  const take = (position: number) => (position < 0 ? -1 : (left.splice(position, 1)[0] ?? -1));
  const sized = after.map(([, size]) => take(left.findIndex((origin) => before[origin]?.[1] === size)));
  return sized.map((origin) => (origin < 0 ? take(0) : origin));
}

/** A placement's entries on the other mesh. A new axis is left to propagation. */
export const followAxes = (entries: string[], origins: number[]) => origins.map((origin) => entries[origin] ?? "?");

const NODE_DEVICES = 8;
const MOST_OFFERED_DEVICES = 64;

/** The numbers of devices that divide so many units: those within a node, or if they are few the three smallest. */
export function fittingCounts(units: number): number[] {
  const counts = Array.from({ length: MOST_OFFERED_DEVICES - 1 }, (_, index) => index + 2);
  return counts
    .filter((devices) => units % devices === 0)
    .filter((devices, rank) => devices <= NODE_DEVICES || rank < 3);
}
