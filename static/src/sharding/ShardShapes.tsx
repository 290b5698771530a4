import { useMemo } from "preact/hooks";
import { count, formatDevices } from "../format";
import { MONO } from "../pictures/colours";
import type { Plan } from "../plan/plan";
import type { Tensor } from "../plan/tensor";
import type { Layout } from "./layout";
import { MeshGrid } from "./MeshGrid";
import { type Axes, deviceHues, isEmpty, type Side } from "./pieces";
import type { Pointing } from "./pointing";
import { TensorGrid } from "./TensorGrid";

export interface Shown {
  plan: Plan;
  tensor: Tensor;
  /** The tensor as it stands, or before and after a move. */
  sides: Side[];
  axes: Axes;
}

interface Props extends Shown {
  /** The tensor's shape as far as it is drawn. */
  extent: number[];
  layout: Layout;
  /** Unique in the document. */
  id: string;
  lit: readonly number[];
  pointing?: Pointing;
}

export function axisName(plan: Plan, tensor: Tensor, axis: number): string {
  const name = plan.groups[tensor.groups[axis] ?? -1]?.name;
  return name && name.length <= 16 ? `axis ${axis} · ${name}` : `axis ${axis}`;
}

/** The tensor's grids beside the meshes'. */
export function ShardShapes({ plan, tensor, sides, axes, extent, layout, id, lit, pointing }: Props) {
  const hues = useMemo(() => deviceHues(sides), [sides]);
  const idle = [...hues.keys()].filter((device) =>
    sides.every(({ shards }) => shards.every((shard) => shard.device !== device || isEmpty(shard))),
  );
  const names = tensor.shape.map((_, axis) => axisName(plan, tensor, axis));
  return (
    <g fill="var(--muted)" font-family={MONO} font-size={11}>
      {layout.grids.map((grid, index) => (
        <TensorGrid key={index} {...{ grid, axes, names, hues, lit, pointing }} shape={extent} id={`${id}-${index}`} />
      ))}
      <Arrow layout={layout} />
      {layout.meshes.map((mesh, index) => (
        <MeshGrid key={index} layout={mesh} {...{ hues, lit, idle, pointing }} />
      ))}
    </g>
  );
}

function Arrow({ layout: { grids, isStacked } }: { layout: Layout }) {
  const [first, second] = grids;
  if (!first || !second) return null;
  const transform = isStacked
    ? `translate(${first.left + first.cell.width / 2} ${first.height + 11}) rotate(90)`
    : `translate(${first.width + 14} ${first.top + Math.min(first.height - first.top, second.height - second.top) / 2 - 3})`;
  return (
    <path
      fill="none"
      stroke="var(--move-text)"
      stroke-width={2.5}
      stroke-linecap="round"
      stroke-linejoin="round"
      d="M-9 0h18m-6-6l6 6l-6 6"
      transform={transform}
    />
  );
}

/** Whatever the picture leaves out or distorts. */
export function notesOn({ grids }: Layout, axes: Axes, extent: number[], shape: number[]): string[] {
  const notes = grids.flatMap(({ side: { shards, mesh }, isToScale }) => {
    const empty = shards.filter(isEmpty).map(({ device }) => device);
    return [
      empty.length > 0 && `Empty on ${formatDevices(empty)}.`,
      shards.length < mesh.devices.length &&
        `Only the first ${shards.length} of ${count(mesh.devices.length, "device")} are drawn.`,
      ...extent.map((end, axis) => end !== shape[axis] && `Fine stripes: only 0:${end} of axis ${axis} is drawn.`),
      !isToScale && `Axes ${axes.join(" and ")} are not to one scale.`,
    ];
  });
  return [...new Set(notes.filter((note) => note !== false))];
}
