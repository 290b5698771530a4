import type { RunOutput } from "../api/reports";
import { count, formatError, formatShare } from "../format";
import { tensorLight } from "../parts/picking";
import { type Column, sortOrder, Table, tensorColumn } from "../parts/Table";
import { plan } from "../state/store";
import { foldGradients, shareOfTolerance } from "./errors";

const order = sortOrder("run.gradientOrder");

const COLUMNS: Column<RunOutput>[] = [
  { ...tensorColumn(), title: "Gradient" },
  {
    title: "Largest error",
    class: "number extra",
    sortBy: ({ first }) => first.max_error ?? Infinity,
    cell: ({ first }) => formatError(first.max_error),
  },
  {
    title: "Of its tolerance",
    class: "number",
    sortBy: ({ first }) => shareOfTolerance(first),
    cell: ({ first }) => {
      const share = shareOfTolerance(first);
      return (
        <span class={first.matches ? "good" : "bad"}>
          {first.matches ? "✓" : "✗"} {Number.isFinite(share) ? formatShare(share) : "differs"}
        </span>
      );
    },
  },
];

/** The first step's gradients against the reference's. */
export function Gradients({ gradients }: { gradients: RunOutput[] }) {
  const wrong = gradients.filter(({ matches }) => !matches).length;
  const unbounded = gradients.filter(({ all_finite }) => !all_finite).length;
  return (
    <section class="card flush gradients" aria-label="Gradients">
      <h3>Gradients</h3>
      <p class="hint">
        Of {count(gradients.length, "gradient")} of the first step,{" "}
        {wrong ? count(wrong, "differs", "differ") : "none differs"}. The worst come first, and a row has the worst of
        its layers.
        {unbounded > 0 && <strong class="bad"> {count(unbounded, "holds", "hold")} NaN or infinity.</strong>}
      </p>
      <Table
        label="Gradients"
        families={foldGradients(plan.value, gradients)}
        columns={COLUMNS}
        order={order}
        pick={({ name }) => (plan.value?.tensors.has(name) ? { tensor: name } : null)}
        light={({ name }) => tensorLight(name)}
      />
    </section>
  );
}
