/** Chips, collectives and names in plain SVG, for exported pictures. Their colours are in pictures.css. */

import type { Move } from "../api/documents";
import type { Rect } from "../graph/level";
import { CHARACTER_WIDTH, chipLabel, chipsWidth } from "../parts/AxisChip";
import type { Plan, Tensor } from "../plan/plan";

const SLANT = 11;

/** A name that does not fit loses its start, as on the page. */
export function fitted(text: string, width: number, characterWidth = CHARACTER_WIDTH): string {
  const [characters, room] = [[...text], Math.max(2, Math.floor(width / characterWidth))];
  return characters.length > room ? `…${characters.slice(1 - room).join("")}` : text;
}

interface ChipsProps {
  plan: Plan;
  tensor: Tensor;
  axes?: number[];
  /** The left edge and the middle of the row. */
  x: number;
  y: number;
}

export function ChipShapes({ plan, tensor, axes = tensor.shape.map((_, axis) => axis), x, y }: ChipsProps) {
  return (
    <>
      {axes.map((axis, index) => {
        const [left, width] = [x + chipsWidth(tensor, axes.slice(0, index)), chipsWidth(tensor, [axis]) - 4];
        const hue = plan.hues[tensor.groups[axis] ?? -1] ?? "none";
        return (
          <g key={axis} class="chip-shape" data-hue={hue} data-split={Boolean(tensor.split_on[axis]?.length)}>
            <rect x={left} y={y - 8} width={width} height={16} rx={8} />
            <text x={left + width / 2} y={y + 4}>
              {chipLabel(tensor, axis)}
            </text>
          </g>
        );
      })}
    </>
  );
}

export function MoveShape({ kind, text, rect }: { kind: Move["kind"]; text: string; rect: Rect }) {
  const { x, y, width, height } = rect;
  const outline =
    kind === "transfer"
      ? `M${x + SLANT},${y}H${x + width}l${-SLANT},${height}H${x}z`
      : `M${x + SLANT},${y}H${x + width - SLANT}l${SLANT},${height / 2}l${-SLANT},${height / 2}H${x + SLANT}l${-SLANT},${-height / 2}z`;
  return (
    <g class="move-shape" data-kind={kind}>
      <path d={outline} />
      <text x={x + width / 2} y={y + height / 2 + 4}>
        {text}
      </text>
    </g>
  );
}
