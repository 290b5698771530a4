import { PlanChart } from "./Chart";

export function ChartsView() {
  return (
    <div class="charts-view">
      <PlanChart kind="memory" />
      <PlanChart kind="traffic" />
      <PlanChart kind="roofline" />
      <p class="hint">
        These are predictions, not measurements. Click a point to select it, drag to zoom, and double-click to zoom out.
      </p>
    </div>
  );
}
