import type { ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";
import type { Comparison } from "../api/reports";
import { Awaited } from "../parts/Awaited";
import { Placement } from "../parts/Placement";
import { tensorLight } from "../parts/picking";
import { type Column, sortOrder, Table, tensorColumn } from "../parts/Table";
import { foldLayers } from "../plan/families";
import type { Plan } from "../plan/plan";
import { MoveTable } from "../sharding/MoveTable";
import { plan, plannedRequest } from "../state/store";
import { BaselinePicker } from "./BaselinePicker";
import { comparison, hasOtherConditions, matchConditions } from "./baseline";
import { TotalsTable } from "./TotalsTable";

type Change = Comparison["placements"][number];

const gainedOrder = sortOrder("compare.gainedOrder");
const lostOrder = sortOrder("compare.lostOrder");
const placementOrder = sortOrder("compare.placementOrder");

const CHANGE_COLUMNS: Column<Change>[] = [
  tensorColumn(),
  { title: "Baseline", sortBy: ({ first }) => first.before, cell: ({ first }) => <Placement text={first.before} /> },
  { title: "This plan", sortBy: ({ first }) => first.after, cell: ({ first }) => <Placement text={first.after} /> },
];

const kindsOf = (moves: Comparison["gained"]) =>
  moves.some(({ kind }) => kind === "transfer") ? "Collectives and transfers" : "Collectives";

export function CompareView() {
  const compared = comparison.current.value;
  if (!plan.value || !plannedRequest.value) return null;
  return (
    <div class="report cards compare-view">
      <BaselinePicker request={plannedRequest.value} />
      {compared ? (
        <Differences plan={plan.value} compared={compared} />
      ) : (
        <Awaited source={comparison} message="Comparing…" />
      )}
    </div>
  );
}

function Differences({ plan, compared }: { plan: Plan; compared: Comparison }) {
  const { placements, gained, lost } = compared;
  const families = useMemo(
    () =>
      foldLayers(
        plan,
        placements,
        ({ tensor }) => tensor,
        ({ before, after }) => [before, after],
      ),
    [plan, placements],
  );
  return (
    <>
      {compared.notes.length > 0 && (
        <div class="callout warning">
          <p>{compared.notes.join(" ")}</p>
          {hasOtherConditions.value && (
            <button type="button" class="text-button" onClick={matchConditions}>
              Give the baseline this plan's sizes and hardware
            </button>
          )}
        </div>
      )}
      <section class="card flush" aria-label="Totals">
        <TotalsTable plan={plan} comparison={compared} />
      </section>
      {placements.length + gained.length + lost.length === 0 && (
        <p class="placeholder">Both plans have the same placements and collectives.</p>
      )}
      <Listed title={`${kindsOf(gained)} gained`} amount={gained.length}>
        <MoveTable label="Collectives gained" moves={gained} order={gainedOrder} />
      </Listed>
      <Listed title={`${kindsOf(lost)} lost`} amount={lost.length}>
        <MoveTable label="Collectives lost" moves={lost} order={lostOrder} isForeign />
      </Listed>
      <Listed title="Changed placements" amount={placements.length}>
        <Table
          label="Changed placements"
          families={families}
          columns={CHANGE_COLUMNS}
          order={placementOrder}
          pick={({ tensor }) => ({ tensor })}
          light={({ tensor }) => tensorLight(tensor)}
        />
      </Listed>
    </>
  );
}

function Listed({ title, amount, children }: { title: string; amount: number; children: ComponentChildren }) {
  if (amount === 0) return null;
  return (
    <section class="card flush">
      <h3>
        <span>
          {title} <span class="amount">{amount}</span>
        </span>
      </h3>
      {children}
    </section>
  );
}
