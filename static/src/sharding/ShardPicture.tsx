import { useEffect, useId, useMemo } from "preact/hooks";
import { count, formatShape } from "../format";
import { formatDevices } from "../plan/families";
import type { Plan, Tensor } from "../plan/plan";
import { CHARACTER, type Layout, layOut } from "./layout";
import { formatCoordinates, MeshGrid } from "./MeshGrid";
import { type Axes, deviceHues, drawnExtent, formatRanges, isEmpty, type Side } from "./pieces";
import { litDevices, pointedDevices } from "./pointing";
import { TensorGrid } from "./TensorGrid";

const HEADING_HEIGHT = 46;
const NOTE_HEIGHT = 16;
const MARGIN = 2;

interface Props {
  plan: Plan;
  tensor: Tensor;
  /** The tensor as it stands, or before and after a move. */
  sides: Side[];
  axes: Axes;
  width: number;
  height: number;
  /** Two lines above the picture. A picture that has them is the one that Export saves. */
  heading?: [name: string, facts: string];
}

export function axisName(plan: Plan, tensor: Tensor, axis: number): string {
  const name = plan.groups[tensor.groups[axis] ?? -1]?.name;
  return name && name.length <= 16 ? `axis ${axis} · ${name}` : `axis ${axis}`;
}

/** The tensor's grid beside the mesh's, with a line about the device that is pointed at. */
export function ShardPicture({ plan, tensor, sides, axes, width, height, heading }: Props) {
  const id = useId();
  const top = heading ? HEADING_HEIGHT : 0;
  const extent = useMemo(() => drawnExtent(sides, tensor.shape), [sides, tensor]);
  const { layout, notes } = useMemo(() => {
    const fit = (lines: number) => layOut(sides, extent, axes, width - 2 * MARGIN, height - top - lines * NOTE_HEIGHT);
    const roomy = fit(0);
    const lines = notesOn(roomy, axes, extent, tensor.shape).length;
    const layout = lines ? fit(lines) : roomy;
    return { layout, notes: notesOn(layout, axes, extent, tensor.shape) };
  }, [sides, extent, ...axes, width, height]);
  const hues = useMemo(() => deviceHues(sides), [sides]);
  // What is removed under the pointer gets no event to say so.
  useEffect(
    () => () => {
      pointedDevices.value = null;
    },
    [sides],
  );
  const lit = litDevices.value.filter((device) => hues.has(device));
  const idle = [...hues.keys()].filter((device) =>
    sides.every(({ shards }) => shards.every((shard) => shard.device !== device || isEmpty(shard))),
  );
  const names = tensor.shape.map((_, axis) => axisName(plan, tensor, axis));
  const needed = top + layout.height + notes.length * NOTE_HEIGHT + MARGIN;
  const spare = heading ? Math.max(0, height - needed) : 0;
  const size = { width, height: Math.ceil(needed + spare) };
  return (
    <>
      {/* biome-ignore lint/a11y/useSemanticElements: a picture with controls in it is no fieldset */}
      <svg
        class="shard-picture"
        role="group"
        aria-label={`What each device holds of ${tensor.name}`}
        viewBox={`0 0 ${size.width} ${size.height}`}
        data-export={heading && "sharding"}
        {...size}
      >
        {heading && (
          <g class="picture-heading">
            <text class="picture-name" y={14}>
              {lastCharacters(heading[0], width / (CHARACTER * 1.2))}
            </text>
            <text class="axis-name" y={31}>
              {heading[1]}
            </text>
          </g>
        )}
        <g transform={`translate(${Math.max(MARGIN, (width - layout.width) / 2)} ${top + Math.round(spare / 2.5)})`}>
          {layout.grids.map((grid, index) => (
            <TensorGrid key={index} {...{ grid, axes, names, hues, lit }} shape={extent} id={`${id}-${index}`} />
          ))}
          <Arrow layout={layout} />
          {layout.meshes.map((mesh, index) => (
            <MeshGrid key={index} layout={mesh} hues={hues} lit={lit} idle={idle} />
          ))}
        </g>
        {notes.map((note, index) => (
          <text key={note} class="axis-name" y={size.height - 4 - (notes.length - 1 - index) * NOTE_HEIGHT}>
            {note}
          </text>
        ))}
      </svg>
      <p class="hint picture-note" aria-live="polite">
        {lit.length ? <Holdings sides={sides} devices={lit} /> : heading && "Point at a device to light its slices."}
      </p>
    </>
  );
}

const lastCharacters = (text: string, most: number) => (text.length > most ? `…${text.slice(2 - most)}` : text);

function Arrow({ layout: { grids, isStacked } }: { layout: Layout }) {
  const [first, second] = grids;
  if (!first || !second) return null;
  const transform = isStacked
    ? `translate(${first.left + first.cell.width / 2} ${first.height + 11}) rotate(90)`
    : `translate(${first.width + 14} ${first.top + Math.min(first.height - first.top, second.height - second.top) / 2 - 3})`;
  return <path class="step-arrow" d="M-9 0h18m-6-6l6 6l-6 6" transform={transform} />;
}

function Holdings({ sides, devices }: { sides: Side[]; devices: number[] }) {
  const [device = 0] = devices;
  const holding = sides.flatMap((side) =>
    side.shards.filter((shard) => shard.device === device).map((shard) => ({ side, shard })),
  );
  const mesh = holding[0]?.side.mesh;
  if (devices.length > 1 || !mesh) return <>This piece is on {formatDevices(devices)}.</>;
  return (
    <>
      <strong>Device {device}</strong> ({formatCoordinates(mesh, device)}) holds{" "}
      {holding.map(({ side, shard }, index) => (
        <span key={index}>
          {index > 0 && ", then "}
          {isEmpty(shard) ? "nothing" : <code>[{shard.ranges.map((ranges) => formatRanges(ranges)).join(", ")}]</code>}
          {sides.length === 1 && `, of shape ${formatShape(shard.local_shape)}`}
          {sides.length > holding.length && ` ${side === sides[0] ? "before" : "after"}`}
        </span>
      ))}
      .
    </>
  );
}

/** Whatever the picture leaves out or distorts. */
function notesOn({ grids }: Layout, axes: Axes, extent: number[], shape: number[]): string[] {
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
