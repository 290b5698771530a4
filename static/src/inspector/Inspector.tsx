import { plan, select, selectedMoves, selectedTensor } from "../state/store";
import { MoveDetails } from "./MoveDetails";
import { PlanSummary } from "./PlanSummary";
import { TensorDetails } from "./TensorDetails";

export function Inspector() {
  const tensor = selectedTensor.value;
  const isMove = selectedMoves.value.length > 0;
  return (
    <aside class="pane inspector" aria-label="Inspector">
      <header class="pane-header">
        <h2>
          {!tensor
            ? "Plan"
            : isMove
              ? selectedMoves.value[0]?.kind === "transfer"
                ? "Transfer"
                : "Collective"
              : "Tensor"}
        </h2>
        {tensor && (
          <button type="button" class="button small" onClick={() => select(null)}>
            Back to the plan
          </button>
        )}
      </header>
      <div class="inspector-body" key={`${isMove} ${tensor?.name}`}>
        {plan.value && !tensor && <PlanSummary plan={plan.value} />}
        {plan.value && tensor && !isMove && <TensorDetails plan={plan.value} tensor={tensor} />}
        {plan.value &&
          tensor &&
          selectedMoves.value.map((move, index) => <MoveDetails key={index} move={move} tensor={tensor} />)}
      </div>
    </aside>
  );
}
