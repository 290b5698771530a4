import { count, formatBytes } from "../format";
import { Awaited } from "../parts/Awaited";
import { Sentence } from "../parts/Sentence";
import { sortOrder } from "../parts/Table";
import { MoveTable } from "../sharding/MoveTable";
import { shownPlan } from "../state/phase";
import { plan } from "../state/store";
import { DeviceTotals } from "./DeviceTotals";
import { Lanes } from "./Lanes";
import { Overview } from "./Overview";
import { attached } from "./places";

const transferOrder = sortOrder("devices.transferOrder");

export function DevicesView() {
  if (!plan.value) return null;
  const { transfers } = plan.value;
  return (
    <div class="report cards devices-view">
      <Overview plan={plan.value} />
      <Lanes plan={shownPlan.value ?? plan.value} />
      {transfers.length > 0 && (
        <section class="card flush">
          <h2>
            <span>
              Transfers <span class="amount">{transfers.length}</span>
            </span>
          </h2>
          <MoveTable label="Transfers" moves={transfers} order={transferOrder} />
        </section>
      )}
      <DeviceTotals plan={plan.value} />
      <Attached />
    </div>
  );
}

function Attached() {
  const found = attached.latest.value?.value;
  return (
    <section class="card" aria-label="Attached to the server">
      <h2>Attached to the server</h2>
      {!found && <Awaited source={attached} message="Looking for devices…" />}
      <dl class="attached">
        {found?.devices.map(({ target, name, architecture, cores, memory_bytes }) => (
          <div key={target} data-present="true">
            <dt>{target}</dt>
            <dd>
              {name}
              <span class="hint">
                {[architecture, cores && count(cores, "core"), memory_bytes && formatBytes(memory_bytes)]
                  .filter(Boolean)
                  .join(" · ")}
              </span>
            </dd>
          </div>
        ))}
        {found?.unavailable.map(({ target, reason }) => (
          <div key={target} data-present="false">
            <dt>{target}</dt>
            <dd>
              Not available: it plans and compiles, but cannot run.
              <span class="hint">
                <Sentence text={reason} isPlain />
              </span>
            </dd>
          </div>
        ))}
      </dl>
    </section>
  );
}
