import type { Range, Shard } from "../api/documents";
import { count } from "../format";
import { HUE_COUNT } from "../plan/hues";
import type { Tensor } from "../plan/plan";

const FRAME = { left: 44, top: 32, width: 228 };
const MAX_HEIGHT = 132;
const MIN_HEIGHT = 44;
const CHARACTER_WIDTH = 6.4;

/** A part of the picture, with the devices that hold it. */
interface Piece {
  rows: Range[];
  columns: Range[];
  devices: number[];
}

/** The two axes drawn, in order: split ones first, then the last ones. A vector has only columns. */
function chooseAxes({ shape, split_on }: Tensor): [row: number | undefined, column: number | undefined] {
  const weight = (axis: number) => (split_on[axis]?.length ? 2 : Number((shape[axis] ?? 1) > 1));
  const chosen = [...shape.keys()].sort((a, b) => weight(b) - weight(a) || b - a).slice(0, 2);
  const [column, row] = chosen.sort((a, b) => b - a);
  return [row, column];
}

function piecesOf(shards: Shard[], row: number | undefined, column: number | undefined): Piece[] {
  const pieces = new Map<string, Piece>();
  for (const { device, ranges } of shards) {
    const [rows = [[0, 1]], columns = [[0, 1]]] = [ranges[row ?? -1], ranges[column ?? -1]];
    const key = JSON.stringify([rows, columns]);
    pieces.set(key, { rows, columns, devices: [...(pieces.get(key)?.devices ?? []), device] });
  }
  return [...pieces.values()];
}

/** The range boundaries that have room for a label, always with both ends. */
function ticksOf(ranges: Range[], size: number, pixels: number, room: number): number[] {
  const ticks = [0];
  for (const tick of [...new Set(ranges.flat())].sort((a, b) => a - b)) {
    const clearance = Math.min(tick - (ticks.at(-1) ?? 0), size - tick);
    if ((clearance / size) * pixels >= room) ticks.push(tick);
  }
  return [...ticks, size];
}

interface Props {
  tensor: Tensor;
  shards: Shard[];
  /** The size of the mesh. A large one is explained only in part. */
  devices: number;
}

/** The tensor as a rectangle, cut as it is on the mesh, with each piece coloured and labelled by its devices. */
export function ShardPicture({ tensor, shards, devices }: Props) {
  const [row, column] = chooseAxes(tensor);
  const [rowSize = 1, columnSize = 1] = [tensor.shape[row ?? -1], tensor.shape[column ?? -1]];
  const isEmpty = (shard: Shard) => shard.local_shape.includes(0);
  const pieces = piecesOf(
    shards.filter((shard) => !isEmpty(shard)),
    row,
    column,
  );
  const wanted = tensor.split_on[row ?? -1]?.length ? MAX_HEIGHT : (FRAME.width * rowSize) / columnSize;
  const height = Math.max(MIN_HEIGHT, Math.min(MAX_HEIGHT, wanted));
  const x = (index: number) => FRAME.left + (index / columnSize) * FRAME.width;
  const y = (index: number) => FRAME.top + (index / rowSize) * height;
  const hiddenSplits = tensor.split_on.flatMap((on, axis) =>
    on.length && axis !== row && axis !== column ? [axis] : [],
  );
  const idle = shards.filter(isEmpty).map(({ device }) => device);

  return (
    <>
      <svg
        class="shard-picture"
        viewBox={`0 0 288 ${FRAME.top + height + 8}`}
        role="img"
        aria-label="The tensor's shards"
      >
        <rect class="whole" x={FRAME.left} y={FRAME.top} width={FRAME.width} height={height} />
        {pieces.map((piece, index) => (
          <PieceView
            key={index}
            piece={piece}
            hue={index % HUE_COUNT}
            x={x}
            y={y}
            isWhole={pieces.length === 1 && !idle.length}
          />
        ))}
        {column !== undefined && (
          <g text-anchor="middle">
            <text x={FRAME.left + FRAME.width / 2} y={10} class="axis-name">
              axis {column}
            </text>
            {ticksOf(
              pieces.flatMap(({ columns }) => columns),
              columnSize,
              FRAME.width,
              36,
            ).map((tick) => (
              <text key={tick} x={x(tick)} y={FRAME.top - 6}>
                {tick}
              </text>
            ))}
          </g>
        )}
        {row !== undefined && (
          <g text-anchor="end">
            <text x={FRAME.left - 6} y={FRAME.top - 14} class="axis-name">
              axis {row}
            </text>
            {ticksOf(
              pieces.flatMap(({ rows }) => rows),
              rowSize,
              height,
              14,
            ).map((tick) => (
              <text key={tick} x={FRAME.left - 6} y={y(tick) + (tick ? 3 : 8)}>
                {tick}
              </text>
            ))}
          </g>
        )}
      </svg>
      {hiddenSplits.length > 0 && <p class="hint">Axis {hiddenSplits.join(" and ")} is split too, and is not drawn.</p>}
      {idle.length > 0 && (
        <p class="hint">
          Empty on {idle.length > 1 ? "devices" : "device"} {idle.join(", ")}.
        </p>
      )}
      {shards.length > 0 && shards.length < devices && (
        <p class="hint">
          The first {shards.length} of {count(devices, "device")}.
        </p>
      )}
    </>
  );
}

interface PieceProps {
  piece: Piece;
  hue: number;
  x: (index: number) => number;
  y: (index: number) => number;
  isWhole: boolean;
}

function PieceView({ piece: { rows, columns, devices }, hue, x, y, isWhole }: PieceProps) {
  const list = devices.join(", ");
  const full = `${devices.length > 1 ? "devices" : "device"} ${list}`;
  const labels = isWhole && devices.length > 1 ? ["a full copy on every device"] : [full, list, `${devices[0]}…`];
  const cells = rows.flatMap((row) => columns.map((column) => [row, column] as const));
  return (
    <g class="piece" data-hue={isWhole ? "none" : hue}>
      {cells.map(([[top, bottom], [left, right]], index) => {
        const [width, height] = [x(right) - x(left), y(bottom) - y(top)];
        const label = height >= 12 && labels.find((text) => text.length * CHARACTER_WIDTH + 3 <= width);
        return (
          <g key={index}>
            <title>{`${full}: [${top}:${bottom}, ${left}:${right}]`}</title>
            <rect
              x={x(left)}
              y={y(top)}
              width={width}
              height={height}
              stroke-width={Math.min(2, width / 6, height / 6)}
            />
            <text x={x(left) + width / 2} y={y(top) + height / 2 + 3.5} text-anchor="middle">
              {label}
            </text>
          </g>
        );
      })}
    </g>
  );
}
