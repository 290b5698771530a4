import { PlanChart } from "./Chart";

export function ChartsView() {
  return (
    <div class="charts-view">
      <PlanChart kind="memory" />
      <PlanChart kind="traffic" />
      <PlanChart kind="roofline" />
      <p class="hint">All three are predictions. Click to select, drag to zoom, double-click to reset.</p>
    </div>
  );
}
