import { chipsWidth } from "../parts/AxisChip";
import type { Plan } from "../plan/plan";
import { selectedGroup } from "../state/store";
import type { Geometry } from "./map";
import type { Line, Metro, Station } from "./metro";
import type { Trace } from "./trace";

interface Props {
  plan: Plan;
  metro: Metro;
  geometry: Geometry;
  trace: Trace;
  /** The rows in view. */
  first: number;
  last: number;
}

/** The lines of the map, thick between split axes, and the selected axis's trace beside them. */
export function Tracks({ plan, metro, geometry: { centres, rowHeight }, trace, first, last }: Props) {
  const middleOf = (row: number) => (row + 0.5) * rowHeight;
  const xOf = ({ lane }: Line) => centres.get(lane) ?? 0;
  const lines = metro.lanes.flatMap(({ lines }) => lines.filter((line) => line.last >= first && line.first <= last));

  function splitStretches(line: Line): string {
    const stretches = line.stations.map((station, index) => {
      const next = line.stations[index + 1];
      const isDrawn = station.isSplit && next?.isSplit && next.row >= first && station.row <= last;
      return isDrawn ? `M${xOf(line)},${middleOf(station.row)}V${middleOf(next.row)}` : "";
    });
    return stretches.join("");
  }

  /** Arcs that lead down run on the right of the line, and those that lead up on the left. */
  function arc(from: Station, to: Station): string {
    const side = Math.sign(to.row - from.row);
    const edgeOf = (it: Station) => xOf(it.line) + (side * chipsWidth(it.tensor, it.axes)) / 2;
    const reach = xOf(from.line) + side * (from.line.lane.width / 2 + Math.min(7, 2 * Math.abs(to.row - from.row)));
    const [start, end] = [middleOf(from.row) + 3 * side, middleOf(to.row) - 3 * side];
    const bend = 10 * side;
    return `M${edgeOf(from)},${start}Q${reach},${start} ${reach},${start + bend}V${end - bend}Q${reach},${end} ${edgeOf(to) + side},${end}`;
  }

  return (
    <>
      <marker id="route-arrow" viewBox="0 0 6 6" refX="4" refY="3" markerWidth="4" markerHeight="4" orient="auto">
        <path d="M0,0L6,3L0,6z" />
      </marker>
      {lines.map((line) => (
        <g
          key={line.group}
          data-hue={plan.hues[line.group]}
          data-dim={selectedGroup.value !== null && selectedGroup.value !== line.group}
        >
          <path
            class="track"
            d={`M${xOf(line)},${middleOf(Math.max(first, line.first))}V${middleOf(Math.min(last, line.stations.at(-1)?.row ?? 0))}`}
          />
          <path class="track split" d={splitStretches(line)} />
          {line.sums
            .filter((row) => row >= first && row <= last)
            .map((row) => (
              <g key={row} class="sum">
                <path
                  d={`M${xOf(line)},${middleOf(line.stations.findLast((it) => it.row < row)?.row ?? row)}V${middleOf(row) - 7}`}
                />
                <text x={xOf(line)} y={middleOf(row) + 4}>
                  summed
                </text>
              </g>
            ))}
        </g>
      ))}
      {trace.arcs.map(({ kind, from, to }, index) => (
        <path key={index} class={`arc ${kind}`} d={arc(from, to)} />
      ))}
      {trace.stops.map(({ from, row }, index) => {
        const [x, y] = [xOf(from.line), middleOf(row) + (row === from.row ? -13 : -Math.sign(row - from.row) * 13)];
        return (
          <g key={index}>
            <path class="stop-lead" d={`M${x},${middleOf(from.row)}V${y}`} />
            <path class="stop" d={`M${x - 11},${y}h22`} />
          </g>
        );
      })}
    </>
  );
}
