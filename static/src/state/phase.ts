/** The phase of a training step that is being looked at. It follows the selection. */

import { computed, effect, untracked } from "@preact/signals";
import type { Phase } from "../api/documents";
import { inPhase } from "../plan/plan";
import { isInlined, phaseOf } from "../plan/tensor";
import { detail, details, plan, restoredSelection, selectedMoves, selectedTensor, selection } from "./store";
import { isText } from "./view";

export const chosenPhase = detail<Phase>("phase", "forward", isText);
export const phase = computed(() => (plan.value?.phases.has(chosenPhase.value) ? chosenPhase.value : "forward"));

/** The plan, with the scopes of that phase. */
export const shownPlan = computed(() => plan.value && inPhase(plan.value, phase.value));

/** A `detail` of which each phase has its own, such as a camera's place. */
export function detailByPhase<Value>(key: string, fallback: Value, isValid: (stored: unknown) => boolean) {
  const inPhases = {
    forward: detail(key, fallback, isValid),
    backward: detail(`${key}.backward`, fallback, isValid),
    update: detail(`${key}.update`, fallback, isValid),
  };
  return {
    get value() {
      return inPhases[phase.value].value;
    },
    set value(value) {
      inPhases[phase.peek()].value = value;
    },
  };
}

/** The op whose box stands for the selection. */
export const selectedOp = computed(() => {
  const [move] = selectedMoves.value;
  return (move && plan.value?.tensors.get(move.op)) ?? selectedTensor.value;
});

let followed = selection.peek();
effect(() => {
  const [picked, op] = [selection.value, selectedOp.value];
  if (!op || picked === followed) return;
  followed = picked;
  untracked(() => {
    if (picked === restoredSelection.value && "phase" in details.value) return;
    // A weight's row, or an axis whose menu is opening, must not vanish under the pointer.
    const staysInView =
      (isInlined(op) || picked?.axis !== undefined) && op.consumers.some((reader) => reader.phase === phase.value);
    if (!staysInView && phaseOf(op) !== phase.value) chosenPhase.value = phaseOf(op);
  });
});
