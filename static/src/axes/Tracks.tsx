import { hueColours, SANS } from "../pictures/colours";
import { chipsWidth } from "../pictures/measures";
import type { Plan } from "../plan/plan";
import type { Geometry } from "./geometry";
import type { Line, Metro, Station } from "./metro";
import type { Trace } from "./trace";

const ARC_STYLES = {
  route: { stroke: "var(--accent)", "stroke-width": 2, "marker-end": "url(#route-arrow)" },
  edge: { stroke: "var(--text)", "stroke-width": 1.2, "stroke-dasharray": "3 2" },
};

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

  function track(line: Line) {
    const x = xOf(line);
    const { colour, text } = hueColours(plan.hues[line.group]);
    const isFaint = trace.group !== null && trace.group !== line.group;
    const [top, bottom] = [Math.max(first, line.first), Math.min(last, line.stations.at(-1)?.row ?? 0)];
    const split = splitStretches(line);
    const sums = line.sums.filter((row) => row >= first && row <= last);
    const leadTo = (row: number) =>
      `M${x},${middleOf(line.stations.findLast((it) => it.row < row)?.row ?? row)}V${middleOf(row) - 7}`;
    return (
      <g key={line.group}>
        <g stroke={colour} opacity={isFaint ? 0.28 : undefined}>
          <path d={`M${x},${middleOf(top)}V${middleOf(bottom)}`} stroke-width={1.6} />
          {split && <path d={split} stroke-width={7} />}
          {sums.length > 0 && <path d={sums.map(leadTo).join("")} stroke-width={3} stroke-dasharray="3 2.5" />}
        </g>
        {sums.map((row) => (
          <g key={row} font-family={SANS} font-size={11} font-weight={600}>
            <rect x={x - 4} y={middleOf(row) - 7} width={8} height={14} fill="var(--canvas)" />
            <text x={x} y={middleOf(row) + 4} text-anchor="middle" fill={isFaint ? "var(--muted)" : text}>
              summed
            </text>
          </g>
        ))}
      </g>
    );
  }

  return (
    <g fill="none">
      {trace.arcs.length > 0 && (
        <marker id="route-arrow" viewBox="0 0 6 6" refX="4" refY="3" markerWidth="4" markerHeight="4" orient="auto">
          <path d="M0,0L6,3L0,6z" fill="var(--accent)" />
        </marker>
      )}
      {lines.map(track)}
      {trace.arcs.map(({ kind, from, to }, index) => (
        <path key={index} class={`arc ${kind}`} d={arc(from, to)} {...ARC_STYLES[kind]} />
      ))}
      {trace.stops.map(({ from, row }, index) => {
        const [x, y] = [xOf(from.line), middleOf(row) + (row === from.row ? -13 : -Math.sign(row - from.row) * 13)];
        return (
          <g key={index} stroke="var(--bad)">
            <path d={`M${x},${middleOf(from.row)}V${y}`} stroke-width={1.6} stroke-dasharray="2 3" />
            <path d={`M${x - 11},${y}h22`} stroke-width={3.5} stroke-linecap="round" />
          </g>
        );
      })}
    </g>
  );
}
