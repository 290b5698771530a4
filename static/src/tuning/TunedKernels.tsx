import { batch } from "@preact/signals";
import type { TunedKernel } from "../api/reports";
import { formatSeconds } from "../format";
import { chosenStage, pickedKernel, selectedKernel, selectionOfKernel } from "../kernels/state";
import { Name } from "../parts/Name";
import { type Column, sortOrder, Table } from "../parts/Table";
import { hovered } from "../state/store";
import { isTuningShown } from "./state";

const order = sortOrder("tuning.kernelOrder");

function numberColumn(
  title: string,
  amount: (kernel: TunedKernel) => number | null,
  format: (amount: number) => string,
  className = "number",
): Column<TunedKernel> {
  return {
    title,
    class: className,
    sortBy: ({ first }) => amount(first) ?? 0,
    cell: ({ first }) => {
      const value = amount(first);
      return value ? format(value) : "–";
    },
  };
}

const gain = ({ trace, before_seconds: before, after_seconds: after }: TunedKernel) =>
  trace && before && after && before / after;

const COLUMNS: Column<TunedKernel>[] = [
  {
    title: "Kernel",
    class: "name-cell",
    sortBy: ({ name }) => name,
    cell: ({ name, first: { launches } }) => (
      <span class="folded-name" title={name}>
        <Name text={name} />
        {launches > 1 && <span class="times">×{launches}</span>}
      </span>
    ),
  },
  numberColumn(
    "Share",
    ({ share }) => share,
    (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`,
    "number extra",
  ),
  numberColumn("Before", (kernel) => kernel.before_seconds, formatSeconds),
  numberColumn("After", (kernel) => kernel.after_seconds, formatSeconds),
  numberColumn("Gain", gain, (times) => `${times.toFixed(2)}×`, "number gain"),
];

/** One launch of each kernel, before and after. A row selects its kernel. */
export function TunedKernels({ kernels }: { kernels: TunedKernel[] }) {
  const selected = kernels.find(({ name }) => name === selectedKernel.value?.name);
  const open = (name: string) =>
    batch(() => {
      pickedKernel.value = name;
      chosenStage.value = "schedule";
      isTuningShown.value = false;
    });
  return (
    <section class="card flush tuned-kernels">
      <h2>
        Kernels
        {selected && (
          <button type="button" class="button small" onClick={() => open(selected.name)}>
            Open its schedule
          </button>
        )}
      </h2>
      <Table
        label="Tuned kernels"
        families={kernels.map((kernel) => ({ name: kernel.name, first: kernel, members: [kernel] }))}
        columns={COLUMNS}
        order={order}
        pick={({ name }) => selectionOfKernel(name)}
        light={({ name }) =>
          name === selected?.name ? "selected" : name === hovered.value?.kernel ? "hovered" : undefined
        }
      />
    </section>
  );
}
