import type { Move } from "../api/documents";
import { hovered, hoveredNames, isMove, select, selectedNames, selection } from "../state/store";
import type { Selection } from "../state/view";

/** Props that make an element select something on click, and point at it on hover. */
export function picks(picked: Selection) {
  return {
    onClick: (event: Event) => {
      event.stopPropagation();
      select(picked);
    },
    onPointerEnter: () => {
      hovered.value = picked;
    },
    onPointerLeave: () => {
      hovered.value = null;
    },
  };
}

export const picksMove = (move: Move) => picks({ tensor: move.tensor, op: move.op });

export type Light = "selected" | "hovered" | undefined;

/** How a tensor is lit in every pane: the value of its element's `data-light`. */
export function tensorLight(name: string): Light {
  if (selectedNames.value.has(name)) return "selected";
  return hoveredNames.value.has(name) ? "hovered" : undefined;
}

export function moveLight(move: Move): Light {
  if (isMove(selection.value, move)) return "selected";
  return isMove(hovered.value, move) ? "hovered" : undefined;
}
