import { plan, select, selectedKernel, selectedMoves, selectedTensor } from "../state/store";
import { MoveDetails } from "./MoveDetails";
import { PlanSummary } from "./PlanSummary";
import { TensorDetails } from "./TensorDetails";

function heading(): string {
  const [move] = selectedMoves.value;
  if (!selectedTensor.value) return "Plan";
  if (move) return move.kind === "transfer" ? "Transfer" : "Collective";
  return selectedKernel.value ? "Kernel's op" : "Tensor";
}

export function Inspector() {
  const [planned, tensor, moves] = [plan.value, selectedTensor.value, selectedMoves.value];
  return (
    <aside class="pane inspector" aria-label="Inspector">
      <header class="pane-header">
        <h2>{heading()}</h2>
        {tensor && (
          <button type="button" class="button small" onClick={() => select(null)}>
            Back to the plan
          </button>
        )}
      </header>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it */}
      <div class="inspector-body" key={`${moves.length > 0} ${tensor?.name}`} tabIndex={0}>
        {planned && !tensor && <PlanSummary plan={planned} />}
        {planned && tensor && moves.length === 0 && <TensorDetails plan={planned} tensor={tensor} />}
        {planned &&
          tensor &&
          moves.map((move, index) => <MoveDetails key={index} plan={planned} move={move} tensor={tensor} />)}
      </div>
    </aside>
  );
}
