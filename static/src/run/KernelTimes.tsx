import type { KernelTime, RunReport } from "../api/reports";
import { formatSeconds } from "../format";
import { tensorLight } from "../parts/picking";
import { Sentence } from "../parts/Sentence";
import { type Column, sortOrder, Table, tensorColumn } from "../parts/Table";
import { offerCalibration } from "../shell/CalibrationDialog";
import { plan } from "../state/store";

const order = sortOrder("run.kernelOrder");

const ratioOf = ({ predicted_seconds, measured_seconds }: KernelTime) =>
  predicted_seconds && measured_seconds ? measured_seconds / predicted_seconds : null;

function numberColumn(
  title: string,
  amountOf: (kernel: KernelTime) => number | null,
  format: (amount: number) => string,
  className = "number",
): Column<KernelTime> {
  function cell(amount: number | null) {
    return amount === null ? <span class="muted">none</span> : format(amount);
  }
  return {
    title,
    class: className,
    sortBy: ({ first }) => amountOf(first) ?? 0,
    cell: ({ first }) => cell(amountOf(first)),
  };
}

const COLUMNS: Column<KernelTime>[] = [
  { ...tensorColumn(), title: "Kernel of" },
  { title: "Work", class: "extra", sortBy: ({ first }) => first.work, cell: ({ first }) => first.work },
  numberColumn("Predicted", (kernel) => kernel.predicted_seconds, formatSeconds),
  numberColumn("Measured", (kernel) => kernel.measured_seconds, formatSeconds),
  numberColumn("Ratio", ratioOf, (ratio) => `${Number(ratio.toPrecision(2))}×`, "number extra"),
];

/** Each kernel's time in the run, beside its prediction for the server's own processor. */
export function KernelTimes({ times }: { times: NonNullable<RunReport["kernel_times"]> }) {
  const families = times.kernels.map((first) => ({
    name: first.launches > 1 ? first.family : first.tensor,
    first,
    members: new Array<KernelTime>(first.launches).fill(first),
  }));
  return (
    <section class="card flush kernel-times" aria-label="Kernel times">
      <h3>
        Predicted and measured
        {!times.calibrated && (
          <button type="button" class="button small" onClick={offerCalibration}>
            Calibrate…
          </button>
        )}
      </h3>
      <p class="hint">
        <Sentence isPlain text={times.note} />
      </p>
      <Table
        label="Kernel times"
        families={families}
        columns={COLUMNS}
        order={order}
        pick={({ tensor }) => (plan.value?.tensors.has(tensor) ? { tensor } : null)}
        light={({ tensor }) => tensorLight(tensor)}
      />
    </section>
  );
}
