/** What the Sharding view draws: the selection, or else the most telling thing in the plan. */

import { computed } from "@preact/signals";
import { api } from "../api/routes";
import { isSplit, type Tensor } from "../plan/plan";
import { resource } from "../state/resource";
import { detail, explanation, plan, plannedRequest, selectedMoves, selectedTensor, tab } from "../state/store";

/** Which of the selection's moves is drawn. One op may need several in a row. */
export const step = detail("sharding.step", 0, Number.isInteger);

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
  };
});
