import { useEffect, useId, useMemo } from "preact/hooks";
import { formatDevices, formatShape } from "../format";
import { MONO } from "../pictures/colours";
import { CHARACTER_WIDTH, fitted } from "../pictures/measures";
import { layOut } from "./layout";
import { CAPTION, TITLE } from "./looks";
import { formatCoordinates } from "./MeshGrid";
import { drawnExtent, formatRanges, isEmpty, type Side } from "./pieces";
import { litDevices, pointedDevices, pointing } from "./pointing";
import { notesOn, ShardShapes, type Shown } from "./ShardShapes";

const HEADING_HEIGHT = 46;
const NOTE_HEIGHT = 16;
const MARGIN = 2;

interface Props extends Shown {
  width: number;
  height: number;
  /** Two lines above the picture. */
  heading?: [name: string, facts: string];
}

/** A tensor's shards on the page, with a line about the device that is pointed at. */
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
  // What is removed under the pointer gets no event to say so.
  useEffect(
    () => () => {
      pointedDevices.value = null;
    },
    [sides],
  );
  const lit = litDevices.value.filter((lit) => sides.some(({ shards }) => shards.some(({ device }) => device === lit)));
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
        {...size}
      >
        {heading && (
          <g class="picture-heading">
            <text class="picture-name" {...TITLE} font-family={MONO} font-size={13} font-weight={700} y={14}>
              {fitted(heading[0], width, CHARACTER_WIDTH * 1.2)}
            </text>
            <text {...CAPTION} y={31}>
              {heading[1]}
            </text>
          </g>
        )}
        <g transform={`translate(${Math.max(MARGIN, (width - layout.width) / 2)} ${top + Math.round(spare / 2.5)})`}>
          <ShardShapes {...{ plan, tensor, sides, axes, extent, layout, id, lit, pointing }} />
        </g>
        {notes.map((note, index) => (
          <text key={note} {...CAPTION} y={size.height - 4 - (notes.length - 1 - index) * NOTE_HEIGHT}>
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
