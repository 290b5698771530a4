/** Chips and collectives in plain SVG. On the page they are buttons, which marks.css styles alike. */

import type { Move } from "../api/documents";
import type { Rect } from "../graph/geometry";
import type { Plan } from "../plan/plan";
import type { Tensor } from "../plan/tensor";
import { hueColours, SANS } from "./colours";
import { chipLabel, chipsWidth } from "./measures";

const SLANT = 11;

interface ChipsProps {
  plan: Plan;
  tensor: Tensor;
  axes?: number[];
  /** The left edge and the middle of the row. */
  x: number;
  y: number;
}

export function ChipShapes({ plan, tensor, axes = tensor.shape.map((_, axis) => axis), x, y }: ChipsProps) {
  return axes.map((axis, index) => {
    const [left, width] = [x + chipsWidth(tensor, axes.slice(0, index)), chipsWidth(tensor, [axis]) - 4];
    const { colour, text, textOnColour } = hueColours(plan.hues[tensor.groups[axis] ?? -1]);
    const [fill, ink, weight] = tensor.split_on[axis]?.length
      ? [colour, textOnColour, 700]
      : ["var(--raised)", text, 500];
    return (
      <g key={axis} class="chip">
        <rect x={left} y={y - 8} width={width} height={16} rx={8} fill={fill} stroke={colour} />
        <text x={left + width / 2} y={y + 4} text-anchor="middle" fill={ink} font-weight={weight}>
          {chipLabel(tensor, axis)}
        </text>
      </g>
    );
  });
}

/** A collective as a hexagon, or a transfer as a parallelogram. With no `move`, it stands for several. */
export function MoveShape({ move, text, rect: { x, y, width, height } }: { move?: Move; text: string; rect: Rect }) {
  const isTransfer = move?.kind === "transfer";
  const [right, middle, bottom] = [x + width, y + height / 2, y + height];
  const outline = isTransfer
    ? `M${x + SLANT},${y}H${right}L${right - SLANT},${bottom}H${x}z`
    : `M${x},${middle}L${x + SLANT},${y}H${right - SLANT}L${right},${middle}L${right - SLANT},${bottom}H${x + SLANT}z`;
  return (
    <g class="move">
      {move && <title>{move.why}</title>}
      <path d={outline} fill={isTransfer ? "var(--transfer)" : "var(--move)"} />
      <text x={x + width / 2} y={middle + 4} text-anchor="middle" fill="white" font-family={SANS} font-weight={600}>
        {text}
      </text>
    </g>
  );
}

/** What lies behind the row of the tensor that a drawing was asked to mark. */
export const RowMark = (rect: Rect) => (
  <rect class="marked" {...rect} rx={4} fill="var(--accent-wash)" stroke="var(--accent)" stroke-width={2} />
);
