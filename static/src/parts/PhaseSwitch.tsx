import { batch } from "@preact/signals";
import type { Phase } from "../api/documents";
import { countMoves } from "../format";
import { chosenPhase, phase } from "../state/phase";
import { axisMenu, plan } from "../state/store";
import { Segmented } from "./Segmented";

const NAMES: Record<Phase, string> = { forward: "Forward", backward: "Backward", update: "Update" };

/** Chooses which part of a training step a view shows. */
export function PhaseSwitch() {
  const planned = plan.value;
  if (!planned || planned.phases.size < 2) return null;
  const moves = planned.moves.filter((move) => move.phase === phase.value);
  const microbatches = planned.workload.microbatches ?? 1;
  const isRepeated = microbatches > 1 && phase.value !== "update";
  function choose(chosen: Phase) {
    batch(() => {
      axisMenu.value = null;
      chosenPhase.value = chosen;
    });
  }
  return (
    <div class="phase-bar">
      <Segmented
        label="Phase"
        options={[...planned.phases.keys()].map((value) => ({ value, label: NAMES[value] }))}
        value={phase.value}
        onChoose={choose}
      />
      <p class="muted">
        {moves.length ? countMoves(moves, 2) : "Nothing is sent"}
        {isRepeated ? `, in each of ${microbatches} microbatches` : moves.length > 0 && ", once a step"}
      </p>
    </div>
  );
}
