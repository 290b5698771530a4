import type { SearchReport } from "../api/reports";
import { searchMarker } from "../charts/Chart";
import { atLeast, formatBytes, formatSeconds, formatSizes } from "../format";
import { useArrowKeys } from "../parts/useArrowKeys";
import { Change } from "./BestPlan";
import { loadedIndex, loadFound } from "./state";

/** The plot's points, fastest first, for a keyboard and a screen reader too. */
export function FoundTable({ report }: { report: SearchReport }) {
  const rows = [...report.points.entries()].sort(([, a], [, b]) => a.seconds - b.seconds);
  return (
    <table class="data-table" aria-label="Plans found" {...useArrowKeys<HTMLTableElement>()}>
      <thead>
        <tr>
          <th scope="col">Mesh</th>
          <th scope="col" class="name-cell extra" />
          <th scope="col" class="number">
            Time
          </th>
          <th scope="col">Change</th>
          <th scope="col" class="number">
            Peak memory
          </th>
          <th scope="col" class="number extra">
            Sent
          </th>
        </tr>
      </thead>
      {rows.map(([index, found]) => {
        const [isLoaded, marker] = [index === loadedIndex.value, searchMarker(index)];
        const mesh = formatSizes(found.mesh) || "1 device";
        const [time, memory] = [atLeast(report, formatSeconds(found.seconds)), formatBytes(found.peak_bytes)];
        const remark = index === report.best ? "fastest that fits" : found.fits ? "" : "over the limit";
        return (
          // biome-ignore lint/a11y/useKeyWithClickEvents: the clicks of the row's button arrive here too
          <tbody key={index} data-picks="true" data-light={isLoaded && "selected"} onClick={() => loadFound(index)}>
            <tr>
              <td>
                <button
                  type="button"
                  data-stop
                  aria-current={isLoaded}
                  aria-label={`Load ${[mesh, time, memory, remark].filter(Boolean).join("; ")}`}
                >
                  <span class="mesh-mark" data-symbol={marker?.symbol} style={{ background: marker?.color }} />
                  <code>{mesh}</code>
                </button>
              </td>
              <td class={`name-cell extra ${found.fits ? "good" : "muted"}`}>{remark}</td>
              <td class="number">{time}</td>
              <td>{isLoaded ? "on screen" : <Change found={found} field="seconds" format={formatSeconds} />}</td>
              <td class={found.fits ? "number" : "number bad"}>{memory}</td>
              <td class="number extra">{formatBytes(found.sent_bytes)}</td>
            </tr>
          </tbody>
        );
      })}
    </table>
  );
}
