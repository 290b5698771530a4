import { PlanChart } from "./Chart";

export function ChartsView() {
  return (
    <div class="charts-view">
      <PlanChart kind="memory" />
      <PlanChart kind="traffic" />
      <PlanChart kind="roofline" />
    </div>
  );
}
