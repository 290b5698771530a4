/** The Sharding view's tables of tensors and of the weights' loads. */

import { useMemo } from "preact/hooks";
import type { Load } from "../api/documents";
import { formatBytes, formatShape, NEVER_STORED } from "../format";
import { Placement } from "../parts/Placement";
import { tensorLight } from "../parts/picking";
import { Segmented } from "../parts/Segmented";
import { type Column, sortOrder, sumColumn, Table, tensorColumn } from "../parts/Table";
import { foldLayers } from "../plan/families";
import type { Plan } from "../plan/plan";
import { isSplit, type Tensor } from "../plan/tensor";
import { editRequest, request } from "../state/store";

const tensorOrder = sortOrder("sharding.tensorOrder");
const loadOrder = sortOrder("sharding.loadOrder");

const TENSOR_COLUMNS: Column<Tensor>[] = [
  tensorColumn(),
  {
    title: "Shape",
    class: "extra",
    sortBy: ({ first }) => first.shape.reduce((product, size) => product * size, 1),
    cell: ({ first }) => <code>{formatShape(first.shape)}</code>,
  },
  {
    title: "Placement",
    sortBy: ({ first }) => first.placement,
    cell: ({ first }) => <Placement text={first.placement} />,
  },
  {
    title: "Largest shard",
    class: "number",
    sortBy: ({ first }) => (first.host ? 0 : first.local_bytes),
    cell: ({ first }) => (first.host ? <span class="muted">{NEVER_STORED}</span> : formatBytes(first.local_bytes)),
  },
];

export const splitTensors = (plan: Plan) => [...plan.tensors.values()].filter(isSplit);

export function TensorTable({ plan }: { plan: Plan }) {
  const families = useMemo(
    () =>
      foldLayers(
        plan,
        splitTensors(plan),
        ({ name }) => name,
        ({ shape, placement, local_bytes }) => [shape, placement, local_bytes],
      ),
    [plan],
  );
  if (families.length === 0) return <p class="placeholder">Nothing is split. Add a rule, or click an axis.</p>;
  return (
    <Table
      label="Split tensors"
      families={families}
      columns={TENSOR_COLUMNS}
      order={tensorOrder}
      pick={({ name }) => ({ tensor: name })}
      light={({ name }) => tensorLight(name)}
    />
  );
}

const LOAD_COLUMNS: Column<Load>[] = [
  tensorColumn(),
  {
    title: "Target",
    class: "extra",
    sortBy: ({ first }) => first.device,
    cell: ({ first }) => <code>{first.device}</code>,
  },
  sumColumn("Read", (load) => load.read_bytes, formatBytes),
  sumColumn("Sent", (load) => load.sent_bytes, formatBytes),
];

const LOADERS = [
  { value: "load_sharded_params", label: "Each worker reads its slices" },
  { value: "load_param_on_worker0", label: "Worker 0 reads and sends" },
];

export function LoadTable({ plan }: { plan: Plan }) {
  const families = useMemo(
    () =>
      foldLayers(
        plan,
        plan.loads,
        ({ tensor }) => tensor,
        ({ tensor: _, ...rest }) => rest,
      ),
    [plan],
  );
  if (families.length === 0) return <p class="placeholder">This program has no weights to load.</p>;
  return (
    <>
      <div class="table-controls">
        <Segmented
          label="Loader"
          options={LOADERS}
          value={request.value?.loader ?? LOADERS[0]?.value}
          onChoose={(loader) => editRequest({ loader })}
        />
      </div>
      <Table
        label="Loads"
        families={families}
        columns={LOAD_COLUMNS}
        order={loadOrder}
        pick={({ tensor }) => ({ tensor })}
        light={({ tensor }) => tensorLight(tensor)}
        note={({ calls }) => <code>{calls.join(" → ")}</code>}
      />
    </>
  );
}
