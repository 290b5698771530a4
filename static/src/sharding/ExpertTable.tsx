/** Which devices hold which experts. */

import type { ExpertGroup } from "../api/documents";
import { formatBytes, formatRuns } from "../format";
import { type Column, sortOrder, sumColumn, Table } from "../parts/Table";
import type { Plan } from "../plan/plan";

const order = sortOrder("sharding.expertOrder");

const numbersOf = ({ experts }: ExpertGroup) =>
  experts.flatMap(([start = 0, stop = 0]) => Array.from({ length: stop - start }, (_, index) => start + index));

const COLUMNS: Column<ExpertGroup>[] = [
  {
    title: "Experts",
    sortBy: ({ first }) => first.experts[0]?.[0] ?? Infinity,
    cell: ({ first }) => <code>{formatRuns(numbersOf(first)) || "none"}</code>,
  },
  {
    title: "On devices",
    class: "name-cell",
    sortBy: ({ first }) => first.devices[0] ?? 0,
    cell: ({ first }) => <code>{formatRuns(first.devices)}</code>,
  },
  sumColumn("Weights on each", (group) => group.local_bytes, formatBytes),
];

export function ExpertTable({ experts }: { experts: NonNullable<Plan["experts"]> }) {
  return (
    <Table
      label="Experts"
      families={experts.groups.map((group) => ({ name: group.tensor, first: group, members: [group] }))}
      columns={COLUMNS}
      order={order}
      pick={({ tensor }) => ({ tensor })}
      light={() => undefined}
    />
  );
}
