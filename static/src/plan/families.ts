/** Folding of what repeats in every layer, so that a list for 80 layers is as short as one for a single layer. */

import type { Move } from "../api/documents";
import { everyLayer } from "../format";

export interface Family<Item> {
  /** The tensor's name, with `*` for the layer where there are several members. */
  name: string;
  first: Item;
  members: Item[];
}

/** Group the items whose names differ only by layer and whose `likeness` is equal, in order of first appearance. */
export function foldLayers<Item>(
  items: Iterable<Item>,
  nameOf: (item: Item) => string,
  likeness: (item: Item) => unknown,
): Family<Item>[] {
  const families = new Map<string, Family<Item>>();
  for (const item of items) {
    const glob = everyLayer(nameOf(item));
    const key = JSON.stringify([glob, likeness(item)]);
    const family = families.get(key);
    if (family) {
      family.members.push(item);
      family.name = glob;
    } else {
      families.set(key, { name: nameOf(item), first: item, members: [item] });
    }
  }
  return [...families.values()];
}

export const foldMoves = (moves: Move[]) =>
  foldLayers(
    moves,
    (move) => move.tensor,
    ({ kind, mesh_axes, op, before, after, sent_bytes, from_device, to_device, from_mesh, to_mesh }) => [
      [kind, mesh_axes, everyLayer(op), before, after, sent_bytes],
      [from_device, to_device, from_mesh, to_mesh],
    ],
  );

/** Numbers in order, with runs shortened: "0–3, 8". */
export function formatRuns(numbers: readonly number[]): string {
  const runs: number[][] = [];
  for (const number of numbers) {
    const run = runs.at(-1);
    if (run?.at(-1) === number - 1) run.push(number);
    else runs.push([number]);
  }
  return runs.map((run) => (run.length > 2 ? `${run[0]}–${run.at(-1)}` : run.join(", "))).join(", ");
}

export const formatDevices = (devices: readonly number[]) =>
  `${devices.length > 1 ? "devices" : "device"} ${formatRuns(devices)}`;
