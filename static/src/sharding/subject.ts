/** What the Sharding view draws: the selection, or else the most telling thing in the plan. */

import { computed } from "@preact/signals";
import { api } from "../api/routes";
import { isSplit, type Tensor } from "../plan/tensor";
import { resource } from "../state/resource";
import { detail, explanation, plan, plannedRequest, selectedMoves, selectedTensor, tab } from "../state/store";
import { fieldsOf } from "../state/view";
import { type Axes, defaultAxes, type Side } from "./pieces";

/** Which of the selection's moves is drawn. One op may need several in a row. */
export const step = detail("sharding.step", 0, Number.isInteger);

export const chosenAxes = detail<{ tensor: string; row: number; column: number } | null>(
  "sharding.axes",
  null,
  (stored) => {
    const { row, column } = fieldsOf(stored);
    return Number.isInteger(row) && Number.isInteger(column) && row !== column;
  },
);

/** The axes that were chosen for this tensor, or else those that show the most. */
export function axesOf({ name, shape }: Tensor, sides: Side[]): Axes {
  const chosen = chosenAxes.value;
  const isChosen = chosen?.tensor === name && chosen.row in shape && chosen.column in shape;
  return isChosen ? [chosen.row, chosen.column] : defaultAxes(shape, sides);
}

const standIn = computed(() => {
  const tensors = [...(plan.value?.tensors.values() ?? [])];
  const split = tensors.filter(isSplit);
  const annotated = split.filter((tensor) => tensor.annotated);
  const isSquarish = ({ shape }: Tensor) => Math.max(...shape) <= 4 * Math.min(...shape);
  return annotated.find(isSquarish) ?? annotated[0] ?? split[0] ?? tensors[0] ?? null;
});

const standInExplanation = resource(
  computed(() =>
    tab.value === "sharding" && !selectedTensor.value && plannedRequest.value && standIn.value
      ? { request: plannedRequest.value, tensor: standIn.value.name }
      : null,
  ),
  (key, abort) => api.explain(key.request, key.tensor, abort),
);

export const subject = computed(() => {
  const source = selectedTensor.value ? explanation : standInExplanation;
  return {
    plan: plan.value,
    tensor: selectedTensor.value ?? standIn.value,
    moves: selectedMoves.value,
    move: selectedMoves.value[step.value] ?? selectedMoves.value[0],
    explained: source.current.value,
    problem: source.problem.value,
    source,
  };
});
