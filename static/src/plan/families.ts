/** Folding of what repeats in every layer, so that a list for 80 layers is as short as one for a single layer. */

import type { Move } from "../api/documents";
import type { Plan } from "./plan";

export interface Family<Item> {
  /** The tensor's name, with `*` for the layer where there are several members. */
  name: string;
  first: Item;
  members: Item[];
}

/** The glob for the same tensor in every layer. A tensor of another plan may have only its name. */
export const familyOf = (plan: Plan | null, name: string) => plan?.tensors.get(name)?.family ?? name;

/** Group the items whose names differ only by layer, with equal shapes and `likeness`, in order of first appearance. */
export function foldLayers<Item>(
  plan: Plan | null,
  items: Iterable<Item>,
  nameOf: (item: Item) => string,
  likeness: (item: Item) => unknown,
): Family<Item>[] {
  const families = new Map<string, Family<Item>>();
  for (const item of items) {
    const glob = familyOf(plan, nameOf(item));
    const key = JSON.stringify([glob, plan?.tensors.get(nameOf(item))?.shape, likeness(item)]);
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

export const foldMoves = (plan: Plan | null, moves: Move[]) =>
  foldLayers(
    plan,
    moves,
    (move) => move.tensor,
    ({ kind, phase, mesh_axes, op, before, after, part, sent_bytes, from_device, to_device, from_mesh, to_mesh }) => [
      [kind, phase, mesh_axes, familyOf(plan, op), before, after, part, sent_bytes],
      [from_device, to_device, from_mesh, to_mesh],
    ],
  );
