import { useRef } from "preact/hooks";
import { Segmented } from "../parts/Segmented";
import { sortOrder } from "../parts/Table";
import { useSize } from "../parts/useSize";
import type { Plan } from "../plan/plan";
import { detail, plan } from "../state/store";
import { ExpertTable } from "./ExpertTable";
import { MoveTable } from "./MoveTable";
import { Stage } from "./Stage";
import { step } from "./subject";
import { LoadTable, splitTensors, TensorTable } from "./tensorTables";

const TABLES = ["collectives", "tensors", "loads", "experts"];

const shardingTable = detail("sharding.table", "collectives", (stored) => TABLES.some((name) => name === stored));
const moveOrder = sortOrder("sharding.collectiveOrder");

export function ShardingView() {
  const host = useRef<HTMLDivElement>(null);
  const { height } = useSize(host);
  return (
    <div class="report sharding-view" ref={host}>
      <Stage height={Math.round(Math.max(260, Math.min(520, height * 0.62 - 56)))} />
      {plan.value && <Tables plan={plan.value} />}
    </div>
  );
}

function Tables({ plan }: { plan: Plan }) {
  const { experts } = plan;
  const table = shardingTable.value === "experts" && !experts ? "collectives" : shardingTable.value;
  const titles = [
    [plan.transfers.length ? "Exchanges" : "Collectives", plan.moves.length],
    ["Split tensors", splitTensors(plan).length],
    ["Loads", plan.loads.length],
    ...(experts ? [["Experts", experts.count]] : []),
  ];
  return (
    <section class="sharding-tables" aria-label="Tables">
      <div class="report-bar">
        <Segmented
          label="Table"
          options={titles.map(([title, amount], index) => ({
            value: TABLES[index] ?? "",
            label: (
              <>
                {title} <span class="amount">{amount}</span>
              </>
            ),
          }))}
          value={table}
          onChoose={(name) => {
            shardingTable.value = name;
          }}
        />
        {table === "collectives" && <span class="hint extra">Sent by the busiest device of each, over all layers</span>}
        {table === "experts" && <span class="hint extra">Each token meets {experts?.chosen} in a layer</span>}
      </div>
      <div class="table-scroller" key={table}>
        {table === "tensors" && <TensorTable plan={plan} />}
        {table === "experts" && experts && <ExpertTable experts={experts} />}
        {table === "loads" && <LoadTable plan={plan} />}
        {table === "collectives" && plan.moves.length === 0 && (
          <p class="placeholder">No collectives: no device waits for another.</p>
        )}
        {table === "collectives" && plan.moves.length > 0 && (
          <MoveTable
            label="Collectives"
            moves={plan.moves}
            order={moveOrder}
            onPick={(move) => {
              step.value = plan.moves
                .filter(({ tensor, op }) => tensor === move.tensor && op === move.op)
                .indexOf(move);
            }}
          />
        )}
      </div>
    </section>
  );
}
