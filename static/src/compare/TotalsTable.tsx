import type { Amount, Totals } from "../api/documents";
import type { Comparison } from "../api/reports";
import { formatAmount, formatBytes, formatChange, formatFlops, formatSeconds, formatShare } from "../format";
import type { Plan } from "../plan/plan";

const MORE_IS_BETTER: Amount[] = ["mfu", "tokens_per_second"];

/** The totals of both plans. */
export function TotalsTable({ plan, comparison: { totals, gained, lost } }: { plan: Plan; comparison: Comparison }) {
  const [more = 0, fewer = 0] = [gained, lost].map((moves) => moves.filter(({ kind }) => kind !== "transfer").length);
  const row = (label: string, before: number, after: number, format: (amount: number) => string, sign = 1) => ({
    label,
    before,
    after,
    format,
    tone: before === after ? "muted" : sign * (after - before) < 0 ? "good" : "worse",
  });
  const figure = (label: string, field: Amount, format: (amount: number) => string) =>
    row(label, totals.before[field] ?? 0, totals.after[field] ?? 0, format, MORE_IS_BETTER.includes(field) ? -1 : 1);
  const held = (label: string, kind: keyof Totals["memory"]) =>
    row(label, totals.before.memory[kind], totals.after.memory[kind], formatBytes);
  const ifAny = (each: ReturnType<typeof row>) => (each.before + each.after > 0 ? [each] : []);
  const bound = plan.unpriced.length ? ", at least" : "";
  const figures = [
    row("Collectives", plan.collectives.length - more + fewer, plan.collectives.length, String),
    figure("Sent", "sent_bytes", formatBytes),
    figure("Weights", "weight_bytes", formatBytes),
    ...ifAny(held("Gradients at the peak", "gradients")),
    ...ifAny(held("Optimizer state", "optimizer")),
    held("Activations at the peak", "activations"),
    figure("Peak memory", "peak_bytes", formatBytes),
    figure(`Arithmetic${bound}`, "flops", formatFlops),
    ...ifAny(figure("Repeated arithmetic", "repeated_flops", formatFlops)),
    figure(`Predicted time${bound}`, "seconds", formatSeconds),
    ...ifAny(figure("Exposed communication", "exposed_seconds", formatSeconds)),
    ...ifAny(figure("Pipeline bubble", "bubble", formatShare)),
    figure("MFU", "mfu", formatShare),
    ...ifAny(figure("Tokens a second, in all", "tokens_per_second", formatAmount)),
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
        {figures.map(({ label, before, after, format, tone }) => (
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
            <td class={`number ${tone}`}>{formatChange(before, after, format)}</td>
          </tr>
        ))}
        <tr>
          <th scope="row">Fits in memory</th>
          <td class="name-cell extra" />
          {[totals.before, totals.after].map(({ fits }, side) => (
            <td key={side} class={fits ? "number" : "number bad"}>
              {fits ? "yes" : "no"}
            </td>
          ))}
          <td />
        </tr>
      </tbody>
    </table>
  );
}
