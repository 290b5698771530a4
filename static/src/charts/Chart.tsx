export type PlanChartKind = "memory" | "traffic" | "roofline";

export function PlanChart({ kind }: { kind: PlanChartKind }) {
  return <figure class="chart" data-chart={kind} />;
}

/** `job` is a finished run, or its id. */
export function TimelineChart({ job }: { job: string | { id: string } }) {
  return <figure class="chart" data-chart="timeline" data-job={typeof job === "string" ? job : job.id} />;
}
