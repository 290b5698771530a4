import { countMoves, formatBytes, formatCapacity, formatSeconds, HARDWARE_NAMES } from "../format";
import type { Plan } from "../plan/plan";
import { verdictOf } from "../run/verdict";
import { isRunStale } from "../state/running";
import { pane, plan, planBeforeEdit, run, tab } from "../state/store";

export function TotalsBar() {
  return (
    <footer class="totals">
      {plan.value && <Totals plan={plan.value} before={planBeforeEdit.value ?? plan.value} />}
      <span class="spacer" />
      <LastRun />
    </footer>
  );
}

function Totals({ plan, before }: { plan: Plan; before: Plan }) {
  const { totals, hardware, collectives } = plan;
  const overflows = totals.peak_bytes > hardware.memory_bytes;
  const figure = (field: keyof Plan["totals"], format: (value: number) => string) => ({
    text: format(totals[field]),
    change: totals[field] - before.totals[field],
    format,
  });
  return (
    <>
      <Total
        label={collectives.length ? "collectives" : "nothing to exchange"}
        text={countMoves(collectives, 2)}
        change={collectives.length - before.collectives.length}
        format={String}
      />
      <Total label="sent per device" {...figure("sent_bytes", formatBytes)} />
      <Total label="weights per device" {...figure("weight_bytes", formatBytes)} />
      <Total
        label={`peak memory, ${overflows ? "more than" : "of"} ${formatCapacity(hardware.memory_bytes)}`}
        isBad={overflows}
        {...figure("peak_bytes", formatBytes)}
      />
      <Total
        label={`predicted on ${HARDWARE_NAMES.get(hardware.name) ?? hardware.name}`}
        {...figure("seconds", formatSeconds)}
      />
    </>
  );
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
      <span class="muted">last run, on the server's CPU</span>
    </button>
  );
}
