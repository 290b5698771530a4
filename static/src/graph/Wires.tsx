import { hueColours } from "../pictures/colours";
import { isPartial } from "../plan/tensor";
import type { Edge } from "./diagram";
import type { Wire } from "./layout";
import type { Scene } from "./placing";

const ARROW = 5;

function pathOf({ points, arrives }: Wire): string {
  const steps = points.map(({ x, y }, index) => {
    const from = points[index - 1];
    const end = arrives && index >= points.length - 2 ? Math.min(y, (points.at(-1)?.y ?? y) - ARROW) : y;
    if (!from) return `M${x},${end}`;
    const middle = (from.y + end) / 2;
    return from.x === x ? `V${end}` : `C${from.x},${middle} ${x},${middle} ${x},${end}`;
  });
  return steps.join("");
}

interface Props {
  scene: Scene;
  isLit: (edge: Edge) => boolean;
  top: number;
  bottom: number;
}

/** The edges in view. One that carries a split tensor is thick and has its axis's colour; a partial sum is dashed. */
export function Wires({ scene, isLit, top, bottom }: Props) {
  return (
    <>
      {scene.wires.map((wire, index) => {
        const edges = wire.edges.flatMap((edge) => scene.edges[edge] ?? []);
        const tensor = edges[0]?.tensor;
        const end = wire.points.at(-1);
        const isOutside = wire.points.every(({ y }) => y < top) || wire.points.every(({ y }) => y > bottom);
        if (!tensor || !end || isOutside) return null;
        const splitAxis = tensor.split_on.findLastIndex((meshAxes) => meshAxes.length > 0);
        const isSum = isPartial(tensor.placement);
        const hue = scene.plan.hues[tensor.groups[splitAxis] ?? -1];
        const colour = isSum ? "var(--move-text)" : hueColours(hue).colour;
        return (
          <g key={index} opacity={edges.some(isLit) ? undefined : 0.42}>
            <path
              class="wire"
              d={pathOf(wire)}
              fill="none"
              stroke={colour}
              stroke-width={isSum || splitAxis >= 0 ? 3.2 : 1.4}
              stroke-dasharray={isSum ? "3 2.5" : undefined}
            />
            {wire.arrives && <path d={`M${end.x},${end.y}l-4.5,-${ARROW + 1.5}h9z`} fill={colour} />}
          </g>
        );
      })}
    </>
  );
}
