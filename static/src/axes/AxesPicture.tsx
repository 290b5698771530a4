import { ChipShapes, MoveShape } from "../export/shapes";
import { count, formatBytes, moveTitle } from "../format";
import { chipsWidth } from "../parts/AxisChip";
import type { Plan } from "../plan/plan";
import { ARC_ROOM, type Geometry, geometryOf, metro } from "./map";
import type { Line, MetroRow } from "./metro";
import { rowNote } from "./Row";
import { Tracks } from "./Tracks";
import { type Mark, traceOf } from "./trace";

const INSET = 14;
const PLACEMENT_WIDTH = 72;
const MIN_MOVE_WIDTH = 260;

/** The whole map as plain SVG, with the selected axis's trace. It has no headings, so each line is named at its start. */
export function AxesPicture({ plan }: { plan: Plan }) {
  if (!metro.value) return null;
  const { rows, lanes } = metro.value;
  const geometry = geometryOf(metro.value);
  const trace = traceOf(metro.value);
  const { rowHeight, labelWidth } = geometry;
  const width = Math.ceil(Math.max(geometry.right, labelWidth + MIN_MOVE_WIDTH) + ARC_ROOM);
  return (
    <svg class="exported" viewBox={`0 0 ${width} ${rows.length * rowHeight}`}>
      <title>Axes</title>
      {rows.map(({ kind }, index) =>
        kind === "section" || kind === "fold" ? (
          <rect key={index} class="stripe" y={index * rowHeight} width={width} height={rowHeight} />
        ) : null,
      )}
      <g class="tracks">
        <Tracks plan={plan} metro={metro.value} geometry={geometry} trace={trace} first={0} last={rows.length} />
      </g>
      {rows.map((row, index) => (
        <RowShape
          key={index}
          plan={plan}
          row={row}
          y={(index + 0.5) * rowHeight}
          geometry={geometry}
          mark={trace.marks.get(index)}
        />
      ))}
      {lanes.flatMap(({ lines }) =>
        lines.map((line) => <LineName key={line.group} plan={plan} line={line} geometry={geometry} />),
      )}
    </svg>
  );
}

function LineName({ plan, line, geometry }: { plan: Plan; line: Line; geometry: Geometry }) {
  return (
    <text
      class="line-name"
      data-hue={plan.hues[line.group]}
      x={geometry.centres.get(line.lane)}
      y={line.first * geometry.rowHeight + 2}
    >
      {plan.groups[line.group]?.name}
    </text>
  );
}

interface RowProps {
  plan: Plan;
  row: MetroRow;
  y: number;
  geometry: Geometry;
  mark?: Mark;
}

function RowShape({ plan, row, y, geometry: { labelWidth, right, centres }, mark }: RowProps) {
  const words = (className: string, x: number, text: string) => (
    <text class={className} x={x} y={y + 4}>
      {text}
    </text>
  );
  if (row.kind === "section") return words("title", INSET, row.label);
  if (row.kind === "fold") return words("title", INSET, `${row.label} (${count(row.layers.length, "equal layer")})`);
  if (row.kind === "move") {
    const { move } = row;
    const rect = { x: labelWidth + 8, y: y - 11, width: Math.max(right - labelWidth - 16, MIN_MOVE_WIDTH), height: 22 };
    return (
      <>
        {words("label", INSET, row.label)}
        {words("label end", labelWidth - 8, `${move.before} → ${move.after}`)}
        <MoveShape kind={move.kind} text={`${moveTitle(move)} · ${formatBytes(move.sent_bytes)}`} rect={rect} />
      </>
    );
  }
  const { tensor } = row;
  return (
    <>
      {words("label", INSET, row.label)}
      {words(mark ? "note marked" : "note", labelWidth - 8 - PLACEMENT_WIDTH, mark?.text ?? rowNote(plan, tensor))}
      {words("label end", labelWidth - 8, tensor.placement)}
      {row.stations.map(({ line, axes }) => (
        <ChipShapes
          key={line.group}
          plan={plan}
          tensor={tensor}
          axes={axes}
          x={(centres.get(line.lane) ?? 0) + 2 - chipsWidth(tensor, axes) / 2}
          y={y}
        />
      ))}
    </>
  );
}
