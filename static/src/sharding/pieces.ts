/** What the server says that devices hold, regrouped as the pieces of a picture. */

import type { Mesh, Range, Shard } from "../api/documents";
import { placementEntries } from "../plan/tensor";

export const DEVICE_HUES = 8;
const MOST_STRIPES = 96;

/** What one device holds. */
export type Holding = Pick<Shard, "device" | "ranges" | "local_shape">;

/** A tensor as it lies on a mesh at one moment. The server lists only the first shards of a large mesh. */
export interface Side {
  title: string;
  placement: string;
  /** What its terms are combined into, if it is a partial result. */
  partial?: string | null;
  mesh: Mesh;
  shards: Holding[];
}

/** The tensor axes that are drawn down and across. A vector has no row axis, and a scalar neither. */
export type Axes = [row: number | undefined, column: number | undefined];

/** The indices of one axis that exactly these devices hold. */
interface Band {
  ranges: Range[];
  devices: number[];
}

export interface Piece {
  rows: Range[];
  columns: Range[];
  devices: number[];
}

/** One choice of band on each split axis that is not drawn. */
export interface Facet {
  bands: { axis: number; ranges: Range[] }[];
  pieces: Piece[];
}

export const isEmpty = (shard: Holding) => shard.local_shape.includes(0);

const lengthOf = (ranges: Range[]) => ranges.reduce((sum, [start, stop]) => sum + stop - start, 0);

/** Whether the server listed only the first stripes of an axis. */
const isAbridged = (shard: Holding, axis: number) =>
  lengthOf(shard.ranges[axis] ?? []) < (shard.local_shape[axis] ?? 0);

const common = (some: number[], others: number[]) => some.filter((device) => others.includes(device));

const edgesOf = (shards: Holding[], axis: number) =>
  [...new Set(shards.flatMap(({ ranges }) => ranges[axis]?.flat() ?? []))].sort((a, b) => a - b);

/** The shape as far as it is drawn. Of an axis with too many stripes to tell apart, that is only the start. */
export function drawnExtent(sides: Side[], shape: number[]): number[] {
  const shards = sides.flatMap((side) => side.shards);
  const devices = Math.max(...sides.map((side) => side.shards.length));
  return shape.map((size, axis) => {
    const edges = edgesOf(shards, axis);
    const isTooFine = edges.length > MOST_STRIPES + 1 || shards.some((shard) => isAbridged(shard, axis));
    return (isTooFine && edges[Math.max(devices, MOST_STRIPES / 4)]) || size;
  });
}

function bandsOf(side: Side, extent: number[], axis: number | undefined): Band[] {
  const shards = side.shards.filter((shard) => !isEmpty(shard));
  if (axis === undefined) return [{ ranges: [[0, 1]], devices: shards.map(({ device }) => device) }];
  const rangesOf = (shard: Holding) => shard.ranges[axis] ?? [];
  const [edges, end] = [edgesOf(shards, axis), extent[axis] ?? 0];
  const bands = new Map<string, Band>();
  for (const [index, start] of edges.entries()) {
    const stop = edges[index + 1];
    if (stop === undefined || start >= end) break;
    const holders = shards.filter((shard) => rangesOf(shard).some(([low, high]) => low <= start && start < high));
    if (holders.length === 0) continue;
    const devices = holders.map(({ device }) => device);
    const band = bands.get(devices.join()) ?? { ranges: [], devices };
    band.ranges.push([start, Math.min(stop, end)]);
    bands.set(devices.join(), band);
  }
  return [...bands.values()];
}

export function facetsOf(side: Side, shape: number[], [row, column]: Axes): Facet[] {
  let facets = [{ bands: [] as Facet["bands"], devices: side.shards.map(({ device }) => device) }];
  for (const axis of shape.keys()) {
    const bands = axis === row || axis === column ? [] : bandsOf(side, shape, axis);
    if (bands.length < 2) continue;
    facets = facets
      .flatMap((facet) =>
        bands.map(({ ranges, devices }) => ({
          bands: [...facet.bands, { axis, ranges }],
          devices: common(facet.devices, devices),
        })),
      )
      .filter(({ devices }) => devices.length > 0);
  }
  const columns = bandsOf(side, shape, column);
  const pieces = bandsOf(side, shape, row).flatMap((band) =>
    columns.map(({ ranges, devices }) => ({
      rows: band.ranges,
      columns: ranges,
      devices: common(band.devices, devices),
    })),
  );
  return facets.map(({ bands, devices }) => ({
    bands,
    pieces: pieces
      .map((piece) => ({ ...piece, devices: common(piece.devices, devices) }))
      .filter((piece) => piece.devices.length > 0),
  }));
}

/** The axes that show the most, in order: split ones first, then the last ones that are longer than 1. */
export function defaultAxes(shape: number[], sides: Side[]): Axes {
  const entries = sides.flatMap(({ placement }) => placementEntries(placement));
  const weight = (axis: number) => (entries.includes(`S[${axis}]`) ? 2 : Number((shape[axis] ?? 1) > 1));
  const chosen = [...shape.keys()].sort((a, b) => weight(b) - weight(a) || b - a).slice(0, 2);
  const [column, row] = chosen.sort((a, b) => b - a);
  return [row, column];
}

export function coordinatesOf(mesh: Mesh, device: number): number[] {
  let rest = mesh.devices.indexOf(device);
  const coordinates = mesh.axes.toReversed().map(({ size }) => {
    const coordinate = rest % size;
    rest = Math.floor(rest / size);
    return coordinate;
  });
  return coordinates.reverse();
}

/** A hue for each device. Two devices share one if they hold the same numbers on every side. */
export function deviceHues(sides: Side[]): Map<number, number> {
  const holdings = new Map<number, unknown[]>();
  for (const [index, { shards, placement, mesh }] of sides.entries()) {
    const entries = placementEntries(placement);
    for (const { device, ranges } of shards) {
      const addend = coordinatesOf(mesh, device).filter((_, axis) => entries[axis] === "P");
      holdings.set(device, [...(holdings.get(device) ?? []), index, ranges, addend]);
    }
  }
  const keys = [...holdings].map(([device, held]) => [device, JSON.stringify(held)] as const);
  const distinct = [...new Set(keys.map(([, key]) => key))];
  return new Map(keys.map(([device, key]) => [device, distinct.indexOf(key) % DEVICE_HUES]));
}

/** Slices as NumPy writes them, with the middle of a long list of stripes left out. */
export function formatRanges(ranges: Range[], most = 3): string {
  const slices = ranges.map(([start, stop]) => `${start}:${stop}`);
  return slices.length > most ? `${slices.slice(0, most - 1).join(" ")} …` : slices.join(" ") || "0:0";
}
