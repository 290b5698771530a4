/** What the fullest device holds at its peak, by kind, against its memory. */

import { formatBytes } from "../format";
import type { Plan } from "../plan/plan";

function piecesOf({ totals, hardware }: Plan): [string, number][] {
  return Object.entries({ ...totals.memory, reserve: hardware.reserve_bytes }).filter(([, bytes]) => bytes > 0);
}

/** The bar is as long as the device's memory. If that is too little, a mark shows where it ends. */
export function MemoryGauge({ plan }: { plan: Plan }) {
  const { totals, hardware } = plan;
  const length = Math.max(hardware.memory_bytes, totals.peak_bytes + hardware.reserve_bytes);
  return (
    <span class="memory-gauge" aria-hidden="true">
      {piecesOf(plan).map(([kind, bytes]) => (
        <span key={kind} data-memory={kind} style={{ "--share": bytes / length }} />
      ))}
      {!totals.fits && <span class="memory-end" style={{ "--share": hardware.memory_bytes / length }} />}
    </span>
  );
}

export function MemoryStack({ plan }: { plan: Plan }) {
  const { totals, hardware } = plan;
  const difference = Math.abs(hardware.memory_bytes - hardware.reserve_bytes - totals.peak_bytes);
  return (
    <div class="memory-stack">
      <MemoryGauge plan={plan} />
      <dl>
        {piecesOf(plan).map(([kind, bytes]) => (
          <div key={kind}>
            <dt>
              <span class="memory-key" data-memory={kind} />
              {kind === "reserve" ? "runtime's reserve" : kind}
            </dt>
            <dd>{formatBytes(bytes)}</dd>
          </div>
        ))}
        <div class={totals.fits ? undefined : "bad"}>
          <dt>
            <span class="memory-key" data-memory={totals.fits ? "free" : "over"} />
            {totals.fits ? "free, of" : "too much for"} {formatBytes(hardware.memory_bytes)}
          </dt>
          <dd>{formatBytes(difference)}</dd>
        </div>
      </dl>
    </div>
  );
}
