/** Colours for axis groups. A model has more groups than the palette has hues, so hues are shared with care. */

import type { AxisGroup } from "../api/documents";
import type { Tensor } from "./tensor";

export const HUE_COUNT = 6;

/** The same group of every layer: one family, one hue. */
interface Family {
  axes: number;
  neighbours: Set<Family>;
  hue?: number;
}

/** Give each group a hue, so that groups which meet at an op differ wherever the palette allows. */
export function assignHues(groups: AxisGroup[], tensors: Tensor[]): number[] {
  const families = new Map<string, Family>();
  const familyOfGroup = new Map<number, Family>();
  for (const tensor of tensors) {
    tensor.groups.forEach((group, axis) => {
      if (group === null) return;
      const key = `${axis} ${tensor.family}`;
      const family = familyOfGroup.get(group) ?? families.get(key) ?? { axes: 0, neighbours: new Set() };
      if (!familyOfGroup.has(group)) families.set(key, family);
      familyOfGroup.set(group, family);
      family.axes += 1;
    });
  }
  for (const tensor of tensors) {
    const met = [tensor, ...tensor.sources].flatMap(({ groups }) => groups);
    const meeting = new Set(met.flatMap((group) => familyOfGroup.get(group ?? -1) ?? []));
    for (const family of meeting) for (const other of meeting) family.neighbours.add(other);
  }

  const uses = new Array<number>(HUE_COUNT).fill(0);
  for (const family of [...families.values()].sort((a, b) => b.axes - a.axes)) {
    const taken = new Set([...family.neighbours].map(({ hue }) => hue));
    const costs = uses.map((used, hue) => used + (taken.has(hue) ? 1e9 : 0));
    family.hue = costs.indexOf(Math.min(...costs));
    uses[family.hue] = (uses[family.hue] ?? 0) + family.axes;
  }
  return groups.map((_, group) => familyOfGroup.get(group)?.hue ?? 0);
}
