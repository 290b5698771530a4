/** Which boxes and edges stay lit around the selection, while the rest dims. */

import type { Tensor } from "../plan/plan";
import { selectedGroup, selectedMoves, selectedTensor } from "../state/store";
import type { Box } from "./boxes";
import type { Edge } from "./diagram";
import { childrenOf, type Scene } from "./scene";

export interface Focus {
  /** The id of the box that shows the selection. */
  anchor?: string;
  isDim: (box: Box) => boolean;
  isLit: (edge: Edge) => boolean;
}

export function focusOf(scene: Scene): Focus {
  const tensor = scene.plan.tensors.get(selectedTensor.value?.name ?? "");
  if (!tensor) return { isDim: () => false, isLit: () => true };

  const [move] = selectedMoves.value;
  const readers = tensor.consumers.flatMap((op) => scene.homes.get(op) ?? []);
  const own = (move && scene.homes.get(move)) ?? scene.homes.get(tensor);
  const anchor = (own ?? readers[0])?.id;

  const group = selectedGroup.value;
  if (group !== null) {
    const isMember = ({ groups }: Tensor) => groups.includes(group);
    const holdsMember = (box: Box) => {
      if (box.kind === "group") return box.scope.tensors.some(isMember) || box.rows.some((row) => isMember(row.tensor));
      return box.kind === "move" || [box.tensor, ...box.tensor.sources].some(isMember);
    };
    return { anchor, isDim: (box) => !holdsMember(box), isLit: (edge) => isMember(edge.tensor) };
  }

  const centres = new Set((own ? [own] : readers).map(({ id }) => id));
  const isLit = (edge: Edge) => edge.tensor.name === tensor.name || centres.has(edge.to) || centres.has(edge.from);
  const lit = new Set([...centres, ...readers.map(({ id }) => id)]);
  for (const { from, to } of scene.edges.filter(isLit)) lit.add(from).add(to);
  return { anchor, isLit, isDim: (box) => !childrenOf(box) && !lit.has(box.id) };
}
