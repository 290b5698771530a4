import type { Comparison } from "../api/reports";
import { formatBytes, formatChange, formatFlops, formatSeconds } from "../format";
import type { Plan } from "../plan/plan";

/** The totals of both plans. Less is better in every row. */
export function TotalsTable({ plan, comparison: { totals, gained, lost } }: { plan: Plan; comparison: Comparison }) {
  const [more = 0, fewer = 0] = [gained, lost].map((moves) => moves.filter(({ kind }) => kind !== "transfer").length);
  const figure = (label: string, field: keyof typeof totals.before, format: (amount: number) => string) => ({
    label,
    before: totals.before[field],
    after: totals.after[field],
    format,
  });
  const bound = plan.unpriced.length ? ", at least" : "";
  const figures = [
    {
      label: "Collectives",
      before: plan.collectives.length - more + fewer,
      after: plan.collectives.length,
      format: String,
    },
    figure("Sent", "sent_bytes", formatBytes),
    figure("Weights", "weight_bytes", formatBytes),
    figure("Peak memory", "peak_bytes", formatBytes),
    figure(`Arithmetic${bound}`, "flops", formatFlops),
    ...(totals.before.repeated_flops + totals.after.repeated_flops > 0
      ? [figure("Repeated arithmetic", "repeated_flops", formatFlops)]
      : []),
    figure(`Predicted time${bound}`, "seconds", formatSeconds),
  ];
  return (
    <table class="data-table compared-totals" aria-label="Totals">
      <thead>
        <tr>
          <th scope="col">Busiest device</th>
          <td class="name-cell extra" />
          {["Baseline", "This plan", "Change"].map((title) => (
            <th key={title} scope="col" class="number">
              {title}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {figures.map(({ label, before, after, format }) => (
          <tr key={label}>
            <th scope="row">{label}</th>
            <td class="name-cell extra">
              <span class="bar" data-side="before" style={{ "--share": before / (Math.max(before, after) || 1) }} />
              <span class="bar" data-side="after" style={{ "--share": after / (Math.max(before, after) || 1) }} />
            </td>
            <td class="number">{format(before)}</td>
            <td class="number">
              <strong>{format(after)}</strong>
            </td>
            <td class={`number ${after < before ? "good" : after > before ? "worse" : "muted"}`}>
              {formatChange(before, after, format)}
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}
