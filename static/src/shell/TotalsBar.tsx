import { useMemo } from "preact/hooks";
import { atLeast, count, countMoves, formatBytes, formatCapacity, formatSeconds, HARDWARE_NAMES } from "../format";
import type { Plan } from "../plan/plan";
import { verdictOf } from "../run/verdict";
import { isRunStale, run } from "../state/running";
import { pane, plan, planBeforeEdit, select, tab } from "../state/store";

export function TotalsBar() {
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: on a narrow screen it scrolls, and arrow keys must reach that
    <footer class="totals" tabIndex={0}>
      {plan.value && <Totals plan={plan.value} before={planBeforeEdit.value ?? plan.value} />}
      <span class="spacer" />
      <Suggested amount={plan.value?.suggestions.length ?? 0} />
      <LastRun />
    </footer>
  );
}

function Totals({ plan, before }: { plan: Plan; before: Plan }) {
  const { totals, hardware, collectives, transfers } = plan;
  const kinds = new Set(collectives.map(({ kind }) => kind)).size;
  const overflows = totals.peak_bytes > hardware.memory_bytes;
  const isEven = useMemo(
    () => plan.meshes.length === 1 && ![...plan.tensors.values()].some(({ uneven }) => uneven),
    [plan],
  );
  const repeated = totals.repeated_flops / totals.flops;
  const figure = (field: keyof Plan["totals"], format: (value: number) => string) => ({
    text: format(totals[field]),
    change: totals[field] - before.totals[field],
    format,
  });
  return (
    <>
      <Total
        label={kinds > 2 ? `of ${kinds} kinds` : plan.moves.length ? "collectives" : "nothing to exchange"}
        text={countMoves(collectives, 2)}
        change={collectives.length - before.collectives.length}
        format={String}
      />
      {transfers.length + before.transfers.length > 0 && (
        <Total
          label="between meshes or targets"
          text={count(transfers.length, "transfer")}
          change={transfers.length - before.transfers.length}
          format={String}
        />
      )}
      <Total label={isEven ? "sent per device" : "sent, busiest device"} {...figure("sent_bytes", formatBytes)} />
      <Total
        label={isEven ? "weights per device" : "weights, fullest device"}
        {...figure("weight_bytes", formatBytes)}
      />
      <Total
        label={`peak memory, ${overflows ? "more than" : "of"} ${formatCapacity(hardware.memory_bytes)}`}
        isBad={overflows}
        {...figure("peak_bytes", formatBytes)}
      />
      <Total
        label={`predicted on ${HARDWARE_NAMES.get(hardware.name) ?? hardware.name}${withoutUnpriced(plan)}`}
        {...figure("seconds", formatSeconds)}
        text={atLeast(plan, formatSeconds(totals.seconds))}
      />
      {totals.repeated_flops > 0 && (
        <Total
          label="of the work is repeated"
          text={repeated < 0.01 ? "under 1%" : percent(repeated)}
          change={0}
          format={percent}
          isBad={repeated >= 0.1}
        />
      )}
    </>
  );
}

const percent = (share: number) => `${Math.min(99, Math.round(100 * share))}%`;

function withoutUnpriced({ unpriced: [first, ...others] }: Plan): string {
  return first ? `, without ${first}${others.length ? ` and ${others.length} more` : ""}` : "";
}

interface TotalProps {
  label: string;
  text: string;
  change: number;
  format: (value: number) => string;
  isBad?: boolean;
}

function Total({ label, text, change, format, isBad }: TotalProps) {
  return (
    <div class="total">
      <span>
        <strong class={isBad ? "bad" : undefined}>{text}</strong>
        {Math.abs(change) > 1e-12 && (
          <span class="change" data-better={change < 0} title="Change made by the last edit">
            {change < 0 ? "−" : "+"}
            {format(Math.abs(change))}
          </span>
        )}
      </span>
      <span class="muted">{label}</span>
    </div>
  );
}

/** The inspector lists suggestions only while nothing is selected, and an edit by pointing always selects. */
function Suggested({ amount }: { amount: number }) {
  function show() {
    select(null);
    pane.value = "inspector";
  }
  return amount ? (
    <button type="button" class="button suggested" onClick={show}>
      {count(amount, "suggested fix", "suggested fixes")}
    </button>
  ) : null;
}

function LastRun() {
  if (!run.value || isRunStale.value) return null;
  const { text, tone } = verdictOf(run.value.job);
  function showRun() {
    tab.value = "run";
    pane.value = "view";
  }
  return (
    <button type="button" class="total last-run" onClick={showRun}>
      <strong class={tone}>{text}</strong>
      <span class="muted">last run, on the server</span>
    </button>
  );
}
