/** Which boxes and edges stay lit around the selection, while the rest dims. */

import { isInlined, opOf, type Tensor } from "../plan/tensor";
import { found } from "../search/found";
import { selectedGroup, selectedKernel, selectedMoves, selectedNames, selectedTensor } from "../state/store";
import type { Box } from "./boxes";
import { childrenOf } from "./boxes";
import type { Edge } from "./diagram";
import type { Scene } from "./placing";

export interface Focus {
  /** The id of the box that shows the selection. */
  anchor?: string;
  isDim: (box: Box) => boolean;
  isLit: (edge: Edge) => boolean;
}

/** The tensors that a box shows or hides: in a closed stack, those of all its layers. */
export function contentOf(box: Box): Tensor[] {
  if (box.kind === "move") return [];
  const layers = box.kind === "group" ? (box.scope.stack ?? [box.scope]) : [];
  const ops = box.kind === "op" ? [box.tensor] : layers.flatMap(({ tensors }) => tensors);
  return [...new Set(ops.flatMap((op) => [op, ...op.inner, ...op.reads.filter(isInlined)]))];
}

function focusOnSet(isMember: (name: string) => boolean): Focus {
  return {
    isDim: (box) =>
      box.kind === "move"
        ? !isMember(box.move.op)
        : !childrenOf(box) && !contentOf(box).some(({ name }) => isMember(name)),
    isLit: (edge) => isMember(edge.tensor.name),
  };
}

export function focusOf(scene: Scene): Focus {
  const selected = focusOnSelection(scene);
  if (!found.value) return selected;
  const names = new Set([...found.value].map(({ name }) => name));
  return { ...selected, ...focusOnSet((name) => names.has(name)) };
}

function focusOnSelection(scene: Scene): Focus {
  const tensor = scene.plan.tensors.get(selectedTensor.value?.name ?? "");
  if (!tensor) return { isDim: () => false, isLit: () => true };

  const [move] = selectedMoves.value;
  const readers = tensor.consumers.flatMap((op) => scene.homes.get(opOf(op)) ?? []);
  const own = (move && scene.homes.get(move)) ?? scene.homes.get(opOf(tensor));
  const anchor = (own ?? readers[0])?.id;

  const names = selectedNames.value;
  if (selectedKernel.value !== null) return { anchor, ...focusOnSet((name) => names.has(name)) };

  const group = selectedGroup.value;
  if (group !== null) {
    const isMember = ({ groups }: Tensor) => groups.includes(group);
    const holdsMember = (box: Box) => {
      if (box.kind === "group") return box.scope.tensors.some(isMember) || box.rows.some((row) => isMember(row.tensor));
      return box.kind === "move" || [box.tensor, ...box.tensor.inner, ...box.tensor.reads].some(isMember);
    };
    return { anchor, isDim: (box) => !childrenOf(box) && !holdsMember(box), isLit: (edge) => isMember(edge.tensor) };
  }

  const centres = new Set((own ? [own] : readers).map(({ id }) => id));
  const isLit = (edge: Edge) => edge.tensor.name === tensor.name || centres.has(edge.to) || centres.has(edge.from);
  const lit = new Set([...centres, ...readers.map(({ id }) => id)]);
  for (const { from, to } of scene.edges.filter(isLit)) lit.add(from).add(to);
  return { anchor, isLit, isDim: (box) => !childrenOf(box) && !lit.has(box.id) };
}
