import type { DeviceCost } from "../api/reports";
import { atLeast, formatBytes, formatFlops, formatRuns } from "../format";
import type { Plan } from "../plan/plan";

const MAX_ROWS = 64;

/** What the plan predicts for each device of its meshes. Devices with equal figures share a row. */
export function DeviceTotals({ plan }: { plan: Plan }) {
  const rows = new Map<string, DeviceCost & { devices: number[] }>();
  for (const cost of plan.per_device) {
    const key = [cost.weight_bytes, cost.peak_bytes, cost.flops].join();
    const row = rows.get(key) ?? { ...cost, devices: [] };
    row.devices.push(cost.device);
    rows.set(key, row);
  }
  const capacity = plan.hardware.memory_bytes;
  return (
    <section class="card flush">
      <h2>Per device</h2>
      <table class="data-table" aria-label="Per device">
        <thead>
          <tr>
            <th scope="col">Devices</th>
            <th scope="col" class="name-cell extra">
              Share of {formatBytes(capacity)}
            </th>
            {["Peak memory", "Weights", "Arithmetic"].map((title) => (
              <th key={title} scope="col" class="number">
                {title}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {[...rows.values()].slice(0, MAX_ROWS).map(({ devices, peak_bytes, fits, weight_bytes, flops }) => (
            <tr key={devices[0]}>
              <th scope="row" class="device-list">
                {formatRuns(devices)}
              </th>
              <td class="name-cell extra">
                <span class="bar gauge" data-over={!fits} style={{ "--share": Math.min(1, peak_bytes / capacity) }} />
              </td>
              <td class={fits ? "number" : "number bad"}>{formatBytes(peak_bytes)}</td>
              <td class="number">{formatBytes(weight_bytes)}</td>
              <td class="number">{atLeast(plan, formatFlops(flops))}</td>
            </tr>
          ))}
        </tbody>
      </table>
      {rows.size > MAX_ROWS && <p class="hint more-rows">And {rows.size - MAX_ROWS} more.</p>}
    </section>
  );
}
