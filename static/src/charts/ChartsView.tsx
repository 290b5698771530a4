import { serves } from "../plan/workload";
import { plannedRequest } from "../state/store";
import { PlanChart } from "./Chart";

export function ChartsView() {
  return (
    <div class="charts-view">
      {serves(plannedRequest.value) && <PlanChart kind="serving" />}
      <PlanChart kind="timeline" />
      <PlanChart kind="memory" />
      <PlanChart kind="traffic" />
      <PlanChart kind="roofline" />
      <p class="hint">These are predictions. Click to select, drag to zoom, double-click to reset.</p>
    </div>
  );
}
