/** The whole metro map as plain SVG. It has no lane headings, so each line is named at its start. */

import { count, formatSent, moveTitle } from "../format";
import { hueColours, SANS } from "../pictures/colours";
import type { Picture } from "../pictures/file";
import { CHARACTER_WIDTH, chipsWidth, fitted } from "../pictures/measures";
import { ChipShapes, MoveShape, RowMark } from "../pictures/shapes";
import type { Plan } from "../plan/plan";
import { ARC_ROOM, type Geometry, geometryOf, LABEL_EXTRAS } from "./geometry";
import { type Metro, type MetroRow, rowNote } from "./metro";
import { Tracks } from "./Tracks";
import type { Mark, Trace } from "./trace";

const INSET = 8;
const MIN_MOVE_WIDTH = 260;
const NO_TRACE: Trace = { group: null, arcs: [], stops: [], marks: new Map() };
const LEGEND = "A line joins the axes of one group. It is thick where they are split, and dashed to a partial result.";

/** `marked` names a tensor to point out. */
export function axesPicture(plan: Plan, metro: Metro, trace = NO_TRACE, marked?: string): Picture {
  const { rows, lanes } = metro;
  const geometry = geometryOf(metro);
  const { rowHeight, labelWidth, centres } = geometry;
  const width = Math.max(geometry.right, labelWidth + MIN_MOVE_WIDTH) + ARC_ROOM;
  const rectOf = (row: number) => ({ x: 0, y: row * rowHeight + 2, width, height: rowHeight - 4 });
  const markedRow = marked === undefined ? undefined : metro.rowOf.get(marked);
  const shapes = (
    <>
      {rows.map(({ kind }, index) =>
        kind === "section" || kind === "fold" ? (
          <rect key={index} {...rectOf(index)} rx={4} fill="var(--rule)" />
        ) : null,
      )}
      {markedRow !== undefined && <RowMark {...rectOf(markedRow)} />}
      <Tracks plan={plan} metro={metro} geometry={geometry} trace={trace} first={0} last={rows.length} />
      {rows.map((row, index) => (
        <RowShape
          key={index}
          {...{ plan, row, geometry }}
          y={(index + 0.5) * rowHeight}
          mark={trace.marks.get(index)}
        />
      ))}
      <g font-family={SANS} font-size={10} font-weight={600} text-anchor="middle">
        {lanes
          .flatMap(({ lines }) => lines.filter(({ group }) => plan.groups[group]?.name))
          .map(({ group, lane, first }) => (
            <text key={group} x={centres.get(lane)} y={first * rowHeight + 2} fill={hueColours(plan.hues[group]).text}>
              {fitted(plan.groups[group]?.name ?? "", lane.width + geometry.stretch)}
            </text>
          ))}
      </g>
    </>
  );
  return { title: "Axes", shapes, width, height: rows.length * rowHeight, notes: [LEGEND] };
}

interface RowProps {
  plan: Plan;
  row: MetroRow;
  y: number;
  geometry: Geometry;
  mark?: Mark;
}

function RowShape({ plan, row, y, geometry: { labelWidth, right, centres }, mark }: RowProps) {
  const label = fitted(row.label, labelWidth - LABEL_EXTRAS + INSET);
  const start = { x: INSET, y: y + 4 };
  const end = { x: labelWidth - INSET, y: y + 4, "text-anchor": "end" } as const;
  if (row.kind === "section" || row.kind === "fold") {
    const times = row.kind === "section" && row.layers > 1 ? ` ×${row.layers}` : "";
    return (
      <text {...start} font-size={12} font-weight={700}>
        {label + (row.kind === "fold" ? ` (${count(row.layers.length, "equal layer")})` : times)}
      </text>
    );
  }
  if (row.kind === "move") {
    const { move } = row;
    const rect = { x: labelWidth + 8, y: y - 11, width: Math.max(right - labelWidth - 16, MIN_MOVE_WIDTH), height: 22 };
    return (
      <g fill="var(--move-text)">
        <text {...start}>{label}</text>
        <text {...end}>{move.before === move.after ? move.after : `${move.before} → ${move.after}`}</text>
        <MoveShape move={move} text={`${moveTitle(move)} · ${formatSent(move)}`} rect={rect} />
      </g>
    );
  }
  const { tensor } = row;
  const placementWidth = Math.max(5 * (plan.meshes[tensor.mesh]?.axes.length ?? 1), tensor.placement.length) + 1.5;
  const look = mark ? { fill: "var(--accent)", "font-weight": 700 } : { fill: "var(--muted)" };
  return (
    <>
      <text {...start}>{label}</text>
      <text {...end} {...look} x={end.x - placementWidth * CHARACTER_WIDTH} font-family={SANS}>
        {mark?.text ?? rowNote(plan, tensor)}
      </text>
      <text {...end}>{tensor.placement}</text>
      {row.stations.map(({ line, axes }) => (
        <ChipShapes
          key={line.group}
          {...{ plan, tensor, axes, y }}
          x={(centres.get(line.lane) ?? 0) + 2 - chipsWidth(tensor, axes) / 2}
        />
      ))}
    </>
  );
}
