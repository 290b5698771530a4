import type { Range } from "../api/documents";
import { formatDevices, formatRuns } from "../format";
import { deviceFill, MONO } from "../pictures/colours";
import { CHARACTER_WIDTH } from "../pictures/measures";
import { isPartial } from "../plan/tensor";
import { FACET_GAP, FACET_LINE, type GridLayout, titleWidth } from "./layout";
import { CAPTION, fading, TITLE } from "./looks";
import { type Axes, type Facet, formatRanges, type Piece } from "./pieces";
import type { Pointing } from "./pointing";

const MAX_LABELLED_STRIPES = 32;
const HATCH = 7;

interface Props {
  grid: GridLayout;
  shape: number[];
  axes: Axes;
  /** What each axis is called. */
  names: string[];
  hues: Map<number, number>;
  lit: readonly number[];
  /** Unique on the page, for the hatchings that it defines. */
  id: string;
  pointing?: Pointing;
}

/** One side of a picture: the tensor as a rectangle per facet, cut into the pieces that devices hold. */
export function TensorGrid(props: Props) {
  const { grid, axes, shape, names } = props;
  const { side, facets, left, top, cell, columns } = grid;
  const [row, column] = axes;
  const caption = (facets[0]?.bands.length ?? 0) * FACET_LINE;
  const pieces = facets.flatMap((facet) => facet.pieces);
  const [rowSize = 1, columnSize = 1] = axes.map((axis) => shape[axis ?? -1] || 1);
  const rowTicks = ticksOf(
    pieces.flatMap(({ rows }) => rows),
    rowSize,
    cell.height,
    14,
  );
  const columnRoom = (String(columnSize).length + 1) * CHARACTER_WIDTH;
  const columnTicks = ticksOf(
    pieces.flatMap(({ columns }) => columns),
    columnSize,
    cell.width,
    columnRoom,
  );
  // The column axis is named over the middle, or as near as the title lets it be.
  const middle = left + (columns * (cell.width + FACET_GAP) - FACET_GAP) / 2;
  const columnName =
    [names[column ?? -1] ?? ""].find((name) => !side.title || titleWidth(side) + 5.6 * name.length <= grid.width) ??
    `axis ${column}`;
  return (
    <g class="tensor-grid" transform={`translate(${grid.x} ${grid.y})`}>
      {side.title && (
        <text {...TITLE} y={13}>
          {side.title}{" "}
          <tspan fill="var(--muted)" font-family={MONO} font-weight={400} dx={3}>
            {side.placement}
          </tspan>
        </text>
      )}
      {column !== undefined && (
        <text {...CAPTION} x={Math.max(middle, titleWidth(side) + 2.8 * columnName.length)} y={13} text-anchor="middle">
          {columnName}
        </text>
      )}
      {row !== undefined && (
        <text
          {...CAPTION}
          transform={`translate(10 ${(top + grid.height - caption - 6) / 2}) rotate(-90)`}
          text-anchor="middle"
        >
          {grid.height - top > 6 * (names[row]?.length ?? 0) ? names[row] : `axis ${row}`}
        </text>
      )}
      {facets.map((facet, index) => {
        const [across, down] = [index % columns, Math.floor(index / columns)];
        const [x, y] = [left + across * (cell.width + FACET_GAP), top + down * (cell.height + caption + FACET_GAP)];
        return (
          <g key={index} class="facet" transform={`translate(${x} ${y})`}>
            <FacetView {...props} facet={facet} id={`${props.id}-${index}`} />
            {column !== undefined &&
              down === 0 &&
              columnTicks.map((tick) => (
                <text
                  key={tick}
                  x={(tick / columnSize) * cell.width}
                  y={-6}
                  text-anchor={columns > 1 && tick === columnSize ? "end" : columns > 1 && !tick ? "start" : "middle"}
                >
                  {tick}
                </text>
              ))}
            {row !== undefined &&
              across === 0 &&
              rowTicks.map((tick) => (
                <text key={tick} x={-6} y={(tick / rowSize) * cell.height + (tick ? 3 : 8)} text-anchor="end">
                  {tick}
                </text>
              ))}
          </g>
        );
      })}
    </g>
  );
}

/** The range boundaries that have `room` for a label, always with both ends. */
function ticksOf(ranges: Range[], size: number, pixels: number, room: number): number[] {
  const ticks = [0];
  for (const tick of [...new Set(ranges.flat())].sort((a, b) => a - b)) {
    const clearance = Math.min(tick - (ticks.at(-1) ?? 0), (size - tick) / 1.3);
    if ((clearance / size) * pixels >= room) ticks.push(tick);
  }
  return [...ticks, size];
}

function FacetView(props: Props & { facet: Facet }) {
  const { cell } = props.grid;
  return (
    <>
      <rect class="whole" fill="var(--shade)" width={cell.width} height={cell.height} />
      {props.facet.pieces.map((piece, index) => (
        <PieceView key={index} {...props} piece={piece} id={`${props.id}-${index}`} />
      ))}
      {props.facet.bands.map(({ axis, ranges }, index) => {
        const captions = [`axis ${axis} · ${formatRanges(ranges)}`, `axis ${axis} · ${formatRanges(ranges, 2)}`];
        return (
          <text
            key={axis}
            class="facet-name"
            fill="var(--text)"
            x={cell.width / 2}
            y={cell.height + (index + 1) * FACET_LINE}
            text-anchor="middle"
          >
            {captions.find((text) => text.length * CHARACTER_WIDTH <= cell.width + FACET_GAP / 2) ??
              `${axis} · ${formatRanges(ranges, 2)}`}
          </text>
        );
      })}
    </>
  );
}

/** A piece has its holders' hue. If they differ, a copy has a strip of them and a partial sum a hatching of them. */
function PieceView({ piece, grid, shape, axes, hues, lit, id, pointing }: Props & { piece: Piece }) {
  const [down = 1, across = 1] = [grid.cell.height, grid.cell.width].map(
    (pixels, index) => pixels / (shape[axes[index] ?? -1] || 1),
  );
  const cells = piece.rows.flatMap(([top, bottom]) =>
    piece.columns.map(([left, right]) => ({
      x: left * across,
      y: top * down,
      width: (right - left) * across,
      height: (bottom - top) * down,
    })),
  );
  const outline = cells.map(({ x, y, width, height }) => `M${x} ${y}h${width}v${height}h${-width}z`).join("");
  const litHolders = piece.devices.filter((device) => lit.includes(device));
  const shown = [...new Set((litHolders.length ? litHolders : piece.devices).map((device) => hues.get(device)))];
  const isSum = isPartial(grid.side.placement);
  const isMixed = shown.length > 1 && !isSum;
  const slices = [piece.rows, piece.columns].filter((_, index) => axes[index] !== undefined);
  const where = `[${slices.map((ranges) => formatRanges(ranges)).join(", ")}]`;
  const holders = formatDevices(piece.devices);
  const what = isSum ? `terms of a ${grid.side.partial ?? "sum"}` : piece.devices.length > 1 ? "copies" : "";
  // Equal pieces all have room for their ranges, or none has.
  const longest = axes.reduce(
    (sum: number, axis) => sum + (axis === undefined ? 0 : 2 * String(shape[axis]).length + 3),
    0,
  );
  const hasRoomForWord =
    (cells[0]?.width ?? 0) >= formatDevices([Math.max(...hues.keys())]).length * CHARACTER_WIDTH + 4;
  const choices = [...(hasRoomForWord ? [holders] : []), formatRuns(piece.devices), `${piece.devices[0]}…`];
  const thinnest = Math.min(cells[0]?.width ?? 0, cells[0]?.height ?? 0);
  return (
    <g
      class="piece"
      fill={isSum || isMixed ? "var(--text)" : "var(--on-device)"}
      {...fading(lit, piece.devices)}
      {...pointing?.at(piece.devices)}
    >
      <title>{`${what && `${what} on `}${holders}: ${where}`}</title>
      {isSum && (
        <pattern
          id={id}
          patternUnits="userSpaceOnUse"
          width={HATCH * shown.length}
          height={HATCH}
          patternTransform="rotate(45)"
        >
          {shown.map((hue, index) => (
            <rect key={hue} fill={deviceFill(hue)} x={HATCH * index} width={HATCH * 0.6} height={HATCH} />
          ))}
        </pattern>
      )}
      <path
        d={outline}
        stroke-width={Math.min(2, thinnest / 6)}
        stroke="var(--surface)"
        fill={isSum ? `url(#${id})` : deviceFill(isMixed ? "mixed" : shown[0])}
      />
      {cells.slice(0, MAX_LABELLED_STRIPES).map((cell, index) => (
        <g key={index} transform={`translate(${cell.x} ${cell.y})`}>
          {isMixed && <HolderStrip hues={shown} {...cell} />}
          <Label
            {...cell}
            choices={choices}
            second={what || (cells.length === 1 && cell.width >= longest * CHARACTER_WIDTH + 4 ? where : "")}
            hasPlate={isSum}
          />
        </g>
      ))}
    </g>
  );
}

function HolderStrip({ hues, width, height }: { hues: (number | undefined)[]; width: number; height: number }) {
  const [step, thickness] = [(width - 2) / hues.length, Math.min(6, height / 6)];
  return hues.map((hue, index) => (
    <rect
      key={hue}
      fill={deviceFill(hue)}
      x={1 + index * step}
      y={height - thickness - 1}
      width={Math.max(0, step)}
      height={thickness}
    />
  ));
}

interface LabelProps {
  width: number;
  height: number;
  /** Longest first. */
  choices: string[];
  second: string;
  hasPlate: boolean;
}

function Label({ width, height, choices, second, hasPlate }: LabelProps) {
  const fits = (text: string) => text.length * CHARACTER_WIDTH + 4 <= width;
  const first = height >= 12 && choices.find(fits);
  if (!first) return null;
  const lines = second && fits(second) && height >= 42 ? [first, second] : [first];
  const plate = {
    width: Math.min(width - 2, Math.max(...lines.map((text) => text.length)) * CHARACTER_WIDTH + 10),
    height: Math.min(height - 2, 14 * lines.length + 5),
  };
  return (
    <g transform={`translate(${width / 2} ${height / 2})`} text-anchor="middle">
      {hasPlate && <rect fill="var(--surface)" x={-plate.width / 2} y={-plate.height / 2} rx={4} {...plate} />}
      {lines.map((text, index) => (
        <text key={index} font-weight={index ? undefined : 700} y={4 + 14 * index - 7 * (lines.length - 1)}>
          {text}
        </text>
      ))}
    </g>
  );
}
