/** Where the parts of a shard picture go. */

import type { Mesh } from "../api/documents";
import { CHARACTER_WIDTH } from "../pictures/measures";
import { type Axes, type Facet, facetsOf, type Side } from "./pieces";

export const TITLE_HEIGHT = 24;
export const FACET_GAP = 12;
export const FACET_LINE = 14;
const TICKS_HEIGHT = 34;
const VECTOR_HEIGHT = 52;
const ARROW = 36;
const ARROW_DOWN = 26;
const MESH_GAP = 22;
const MIN_SIDE_WIDTH = 190;
const MIN_SIDE_HEIGHT = 100;
const MESH_COLUMNS = 8;

export interface Box {
  x: number;
  y: number;
  width: number;
  height: number;
}

export interface GridLayout extends Box {
  side: Side;
  facets: Facet[];
  /** The room for ticks and titles, and the size of one facet. */
  left: number;
  top: number;
  cell: { width: number; height: number };
  columns: number;
  isToScale: boolean;
}

export interface MeshLayout extends Box {
  mesh: Mesh;
  title: string;
  devices: number[];
  columns: number;
  pitch: number;
  /** The mesh axes that run across and down. Both are empty where the devices only wrap. */
  across: string;
  down: string;
}

export interface Layout {
  width: number;
  height: number;
  grids: GridLayout[];
  meshes: MeshLayout[];
  isStacked: boolean;
}

/** A length too short to read leaves the scale. It may then as well be comfortable. */
const readable = (length: number, least: number, room: number) =>
  length >= least ? length : Math.min(room, Math.max(1.5 * least, Math.min(96, room / 3)));

export const titleWidth = ({ title, placement }: Side) => (title ? (title.length + placement.length + 2) * 7.2 : 0);

/** The largest facets that fit. They keep the tensor's proportions unless a side would be too thin to read. */
function layGrid(side: Side, facets: Facet[], shape: number[], axes: Axes, width: number, height: number): GridLayout {
  const [rowSize = 1, columnSize = 1] = axes.map((axis) => Math.max(1, shape[axis ?? -1] ?? 1));
  const left = axes[0] === undefined ? 6 : String(rowSize).length * CHARACTER_WIDTH + 26;
  const right = (String(columnSize).length * CHARACTER_WIDTH) / 2;
  const top = axes[1] === undefined ? TITLE_HEIGHT : TICKS_HEIGHT + (side.title ? 4 : 0);
  const caption = (facets[0]?.bands.length ?? 0) * FACET_LINE;
  const cuts = (across: "rows" | "columns") => new Set(facets[0]?.pieces.map((piece) => piece[across][0]?.[0])).size;

  const options = facets.map((_, index) => {
    const columns = index + 1;
    const rows = Math.ceil(facets.length / columns);
    const roomAcross = (width - left - right + FACET_GAP) / columns - FACET_GAP;
    const roomDown = Math.max(30, (height - top + FACET_GAP) / rows - FACET_GAP - caption);
    const scale = Math.min(roomAcross / columnSize, roomDown / rowSize);
    const cell =
      axes[0] === undefined
        ? { width: axes[1] === undefined ? Math.min(roomAcross, 170) : roomAcross, height: VECTOR_HEIGHT }
        : {
            width: readable(scale * columnSize, Math.max(caption ? 84 : 40, 14 * cuts("columns")), roomAcross),
            height: readable(scale * rowSize, Math.max(24, 12 * cuts("rows")), roomDown),
          };
    const isToScale =
      axes[0] === undefined || Math.abs(Math.log(cell.width / columnSize / (cell.height / rowSize))) < 0.05;
    const total = {
      width: Math.max(titleWidth(side) + 36, left + right + columns * (cell.width + FACET_GAP) - FACET_GAP),
      height: top + rows * (cell.height + caption + FACET_GAP) - FACET_GAP + 6,
    };
    const isCramped = columns > 1 && roomAcross < 84;
    const merit = isCramped
      ? -Infinity
      : Math.min(cell.width * cell.height, 1e5) - 1e3 * Math.max(0, total.height - height - 6);
    return { merit, grid: { side, facets, x: 0, y: 0, ...total, left, top, cell, columns, isToScale } };
  });
  return options.reduce((best, option) => (option.merit > best.merit ? option : best)).grid;
}

/** The last mesh axis runs across, and the others down. A mesh of one axis beside the tensor stands upright. */
function layMesh({ mesh, shards }: Side, isBeside: boolean, isNamed: boolean, pitch: number): MeshLayout {
  const devices = shards.map(({ device }) => device);
  const names = mesh.axes.map(({ name }) => name);
  const last = mesh.axes.at(-1)?.size ?? 1;
  const upright = Math.ceil(devices.length / (devices.length > MESH_COLUMNS ? MESH_COLUMNS : 4));
  const columns = isBeside && names.length === 1 && !isNamed ? upright : Math.min(last, MESH_COLUMNS);
  const hasArrows = names.length > 1 && columns === last;
  const [down, across] = hasArrows ? [names.slice(0, -1).join(", "), names.at(-1) ?? ""] : ["", ""];
  const title = isNamed ? mesh.name : mesh.axes.map(({ name, size }) => `${name}=${size}`).join(" ");
  const width = Math.max((down ? 18 : 0) + columns * pitch, title.length * (CHARACTER_WIDTH + 0.6));
  const height = TITLE_HEIGHT + (across ? 12 : 0) + Math.ceil(devices.length / columns) * pitch;
  return { mesh, title, devices, columns, pitch, across, down, x: 0, y: 0, width, height };
}

/** Put boxes one after another from (x, y), down or across, and return the room that they take. */
function line(boxes: Box[], x: number, y: number, isDown: boolean, gap: number) {
  let length = 0;
  for (const box of boxes) {
    Object.assign(box, isDown ? { x, y: y + length } : { x: x + length, y });
    length += (isDown ? box.height : box.width) + gap;
  }
  const breadth = Math.max(0, ...boxes.map((box) => (isDown ? box.width : box.height)));
  return isDown ? { width: breadth, height: length - gap } : { width: length - gap, height: breadth };
}

/** One or two sides and their meshes, within `width`. A picture that cannot fit grows past `height`. */
export function layOut(sides: Side[], shape: number[], axes: Axes, width: number, height: number): Layout {
  const onMeshes = sides.filter((side, index) => sides.findIndex(({ mesh }) => mesh === side.mesh) === index);
  const pitch = width < 420 || onMeshes.some(({ shards }) => shards.length > 16) ? 25 : 32;
  const layMeshes = (isBeside: boolean) => onMeshes.map((side) => layMesh(side, isBeside, onMeshes.length > 1, pitch));
  const besideWidth = Math.max(...layMeshes(true).map((mesh) => mesh.width)) + MESH_GAP;
  const isBeside = width - besideWidth >= MIN_SIDE_WIDTH;
  const meshes = layMeshes(isBeside);
  const room = isBeside ? width - besideWidth : width;

  const facets = sides.map((side) => facetsOf(side, shape, axes));
  const layGrids = (across: number, down: number) =>
    sides.map((side, index) => layGrid(side, facets[index] ?? [], shape, axes, across, down));
  const abreast = layGrids((room + ARROW) / sides.length - ARROW, height);
  const stacked = layGrids(room, Math.max(MIN_SIDE_HEIGHT, (height + ARROW_DOWN) / sides.length - ARROW_DOWN - 6));
  const area = ([grid]: GridLayout[]) => (grid ? grid.cell.width * grid.cell.height : 0);
  const fitsStacked = stacked.reduce((sum, grid) => sum + grid.height, ARROW_DOWN) <= height + 12;
  const isStacked =
    sides.length > 1 && (room < 2 * MIN_SIDE_WIDTH + ARROW || (fitsStacked && area(stacked) > area(abreast)));
  const grids = isStacked ? stacked : abreast;

  const tensor = line(grids, 0, 0, isStacked, isStacked ? ARROW_DOWN : ARROW);
  const mesh = isBeside
    ? line(meshes, tensor.width + MESH_GAP, 0, true, 10)
    : line(meshes, 0, tensor.height + 10, meshes.reduce((sum, box) => sum + box.width, MESH_GAP) > width, MESH_GAP);
  const size = isBeside
    ? { width: tensor.width + MESH_GAP + mesh.width, height: Math.max(tensor.height, mesh.height) }
    : { width: Math.max(tensor.width, mesh.width), height: tensor.height + 10 + mesh.height };
  return { ...size, grids, meshes, isStacked };
}
