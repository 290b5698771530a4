import { useMemo } from "preact/hooks";
import type { Amount, Move } from "../api/documents";
import {
  atLeast,
  count,
  countMoves,
  formatAmount,
  formatBytes,
  formatSeconds,
  formatShare,
  HARDWARE_NAMES,
} from "../format";
import { MoveList } from "../inspector/MoveList";
import { ViewLink } from "../inspector/TargetControl";
import { MemoryGauge, MemoryStack } from "../parts/MemoryStack";
import { Sentence } from "../parts/Sentence";
import { Trust } from "../parts/Trust";
import type { Plan } from "../plan/plan";
import { verdictOf } from "../run/verdict";
import { isRunStale, run } from "../state/running";
import { pane, plan, planBeforeEdit, select, tab } from "../state/store";
import { remedies } from "../state/workload";
import { Total } from "./Total";

export function TotalsBar() {
  return (
    <footer class="totals">
      <div class="totals-figures">
        {plan.value && <Totals plan={plan.value} before={planBeforeEdit.value ?? plan.value} />}
      </div>
      <Suggested amount={remedies.current.value?.remedies.length ?? 0} one="way to fit" many="ways to fit" />
      <Suggested amount={plan.value?.suggestions.length ?? 0} one="suggested fix" many="suggested fixes" />
      <LastRun />
    </footer>
  );
}

interface Props {
  plan: Plan;
  /** The plan before the last edit. */
  before: Plan;
}

function figure({ plan, before }: Props, field: Amount, format: (value: number) => string) {
  const value = plan.totals[field] ?? 0;
  return { text: format(value), change: value - (before.totals[field] ?? 0), format };
}

function Source({ text }: { text: string | null }) {
  return text ? (
    <p>
      <Sentence text={text} />
    </p>
  ) : null;
}

/** They come first, so that the smallest screen shows them. */
function MemoryAndTime(props: Props) {
  const { plan } = props;
  const { totals, sources, hardware, trust } = plan;
  return (
    <>
      <Total
        label={
          <>
            peak memory, {totals.fits ? "of" : "too much for"} {formatBytes(hardware.memory_bytes)}
            <MemoryGauge plan={plan} />
          </>
        }
        isBad={!totals.fits}
        {...figure(props, "peak_bytes", formatBytes)}
        title={totals.fits ? "Peak memory: it fits" : "Peak memory: it does not fit"}
      >
        <MemoryStack plan={plan} />
        <Source text={sources.peak_bytes} />
        <Source text={sources.fits} />
      </Total>
      <Total
        label={
          <>
            predicted on {HARDWARE_NAMES.get(hardware.name) ?? hardware.name}
            {withoutUnpriced(plan)} {!trust.checked && <span class="unchecked">unchecked</span>}
          </>
        }
        {...figure(props, "seconds", formatSeconds)}
        text={atLeast(plan, formatSeconds(totals.seconds))}
        title="Predicted time"
      >
        <Source text={sources.seconds} />
        <Trust trust={trust} />
        <ViewLink to="charts">Show the timeline</ViewLink>
      </Total>
    </>
  );
}

function Totals(props: Props) {
  const { plan, before } = props;
  const { sources, collectives, transfers } = plan;
  const kinds = new Set(collectives.map(({ kind }) => kind)).size;
  const isEven = useMemo(
    () => plan.meshes.length === 1 && ![...plan.tensors.values()].some(({ uneven }) => uneven),
    [plan],
  );
  return (
    <>
      <MemoryAndTime {...props} />
      <Total
        label={kinds > 1 ? `of ${kinds} kinds` : plan.moves.length ? "collectives" : "nothing to exchange"}
        text={countMoves(collectives)}
        change={collectives.length - before.collectives.length}
        title="Collectives"
      >
        <Moves moves={collectives} />
      </Total>
      {!plan.parallel && transfers.length > 0 && (
        <Total
          label="between meshes or targets"
          text={count(transfers.length, "transfer")}
          change={transfers.length - before.transfers.length}
          title="Transfers"
        >
          <Moves moves={transfers} />
        </Total>
      )}
      <Total
        label={isEven ? "sent per device" : "sent, busiest device"}
        {...figure(props, "sent_bytes", formatBytes)}
        title="Bytes sent"
      >
        <Source text={sources.sent_bytes} />
      </Total>
      <Total
        label={isEven ? "weights per device" : "weights, fullest device"}
        {...figure(props, "weight_bytes", formatBytes)}
        title="Weights"
      >
        <Source text={sources.weight_bytes} />
      </Total>
      <Speed {...props} />
    </>
  );
}

function Moves({ moves }: { moves: Move[] }) {
  return moves.length ? <MoveList moves={moves} /> : <p>This plan has none.</p>;
}

/** Figures that would be zero are left out. */
function Speed(props: Props) {
  const { plan } = props;
  const { totals, sources } = plan;
  const repeated = totals.repeated_flops / totals.flops;
  const hasTokens = totals.tokens_per_second !== null;
  return (
    <>
      {totals.exposed_seconds > 0 && (
        <Total
          label="exposed communication"
          {...figure(props, "exposed_seconds", formatSeconds)}
          title="Exposed communication"
        >
          <Source text={sources.exposed_seconds} />
          <ViewLink to="charts">Show the timeline</ViewLink>
        </Total>
      )}
      {totals.bubble > 0 && (
        <Total label="pipeline bubble" text={formatShare(totals.bubble)} title="Pipeline bubble">
          <Source text={sources.bubble} />
        </Total>
      )}
      <Total
        label={hasTokens ? `tokens/s, at ${formatShare(totals.mfu)} MFU` : "MFU"}
        {...(hasTokens ? figure(props, "tokens_per_second", formatAmount) : { text: formatShare(totals.mfu) })}
        isMoreBetter
        title="Throughput and model FLOPs utilisation"
      >
        <Source text={sources.tokens_per_second} />
        <Source text={sources.mfu} />
        <Source text={sources.flops} />
      </Total>
      {totals.repeated_flops > 0 && (
        <Total
          label="of the work is repeated"
          text={repeated < 0.01 ? "under 1%" : formatShare(Math.min(0.99, repeated))}
          isBad={repeated >= 0.1}
          title="Repeated work"
        >
          <Source text={sources.flops} />
        </Total>
      )}
    </>
  );
}

function withoutUnpriced({ unpriced: [first, ...others] }: Plan): string {
  return first ? `, without ${first}${others.length ? ` and ${others.length} more` : ""}` : "";
}

/** The inspector lists suggestions only while nothing is selected, and an edit by pointing always selects. */
function Suggested({ amount, one, many }: { amount: number; one: string; many: string }) {
  function show() {
    select(null);
    pane.value = "inspector";
  }
  return amount ? (
    <button type="button" class="button suggested" onClick={show}>
      {count(amount, one, many)}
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
