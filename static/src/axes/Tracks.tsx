import { chipsWidth } from "../parts/AxisChip";
import type { Plan } from "../plan/plan";
import { selectedGroup } from "../state/store";
import { type Lane, type Line, type Metro, ROW_HEIGHT, type Station } from "./metro";
import type { Trace } from "./trace";

interface Props {
  plan: Plan;
  metro: Metro;
  centres: Map<Lane, number>;
  trace: Trace;
  /** The rows in view. */
  first: number;
  last: number;
}

const middleOf = (row: number) => (row + 0.5) * ROW_HEIGHT;

/** The lines of the map, thick between split axes, and the selected axis's trace beside them. */
export function Tracks({ plan, metro, centres, trace, first, last }: Props) {
  const xOf = ({ lane }: Line) => centres.get(lane) ?? 0;
  const sideOf = (station: Station) => xOf(station.line) + chipsWidth(station.tensor, station.axes) / 2 + 1;
  const lines = metro.lanes.flatMap(({ lines }) => lines.filter((line) => line.last >= first && line.first <= last));

  function splitStretches(line: Line): string {
    const stretches = line.stations.map((station, index) => {
      const next = line.stations[index + 1];
      const isDrawn = station.isSplit && next?.isSplit && next.row >= first && station.row <= last;
      return isDrawn ? `M${xOf(line)},${middleOf(station.row)}V${middleOf(next.row)}` : "";
    });
    return stretches.join("");
  }

  function arc(from: Station, to: Station): string {
    const [top, bottom] = [middleOf(from.row), middleOf(to.row)];
    const reach = Math.max(sideOf(from), sideOf(to)) + 10 + 3 * Math.min(4, Math.abs(to.row - from.row));
    const bend = Math.sign(bottom - top) * 13;
    const [start, end] = [top + bend / 4, bottom - bend / 4];
    return `M${sideOf(from)},${start}Q${reach},${start} ${reach},${top + bend}V${bottom - bend}Q${reach},${end} ${sideOf(to) + 3},${end}`;
  }

  return (
    <svg class="tracks" aria-hidden="true">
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
            d={`M${xOf(line)},${middleOf(Math.max(first, line.first))}V${middleOf(Math.min(last, line.last))}`}
          />
          <path class="track split" d={splitStretches(line)} />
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
    </svg>
  );
}
