/**
 * Nested layout, one group at a time, innermost first.
 *
 * An edge that leaves or enters a group is cut at the group's border into segments. Inside the group its segment ends
 * at a port on the top or bottom border; outside, the parent's layout sees the group as one box with those ports.
 */

import { attachRoutes, type End, type Route } from "./attach";
import type { Point, Rect } from "./geometry";
import { layOutLevel } from "./level";

const PADDING = { top: 32, side: 13, bottom: 13 };
const NO_PADDING = { top: 0, side: 0, bottom: 0 };
/** Room under a group's title for entering wires to bend in. */
const FAN_HEIGHT = 14;

/** A node with children is an open group, and its size is only a minimum. */
export interface LayoutNode {
  id: string;
  width: number;
  height: number;
  children?: LayoutNode[];
}

/** Edges with the same `signal` carry the same value, and share their ports. */
interface LayoutEdge {
  from: string;
  to: string;
  signal: string;
}

export interface LayoutInput {
  nodes: LayoutNode[];
  edges: LayoutEdge[];
}

export interface Wire {
  /** Indices of the input's edges that run along it. */
  edges: number[];
  points: Point[];
  /** Whether it ends at a box, and not at a port. */
  arrives: boolean;
}

/** Positions are absolute, with x = 0 in the middle and y = 0 at the top. */
export interface Layout {
  width: number;
  height: number;
  rects: Map<string, Rect>;
  wires: Wire[];
}

/** Part of an edge within one group. A null end is the group's own border. */
interface Segment {
  from: string | null;
  to: string | null;
  signal: string;
  edges: number[];
}

/** A node laid out in its own coordinates. Ports map a signal to its x. */
interface Placed {
  id: string;
  width: number;
  height: number;
  children: { placed: Placed; rect: Rect }[];
  wires: Wire[];
  ports: Map<string, number>;
}

export function layOut({ nodes, edges }: LayoutInput): Layout {
  const root: LayoutNode = { id: "", width: 0, height: 0, children: nodes };
  const placed = place(root, cutAtBorders(root, edges));
  const layout: Layout = { width: placed.width, height: placed.height, rects: new Map(), wires: [] };
  flatten(placed, { x: -placed.width / 2, y: 0 }, layout);
  return layout;
}

function cutAtBorders(root: LayoutNode, edges: LayoutEdge[]): Map<string, Map<string, Segment>> {
  const paths = new Map<string, string[]>();
  const segments = new Map<string, Map<string, Segment>>();
  (function visit(node: LayoutNode, above: string[]) {
    const path = [...above, node.id];
    paths.set(node.id, path);
    if (node.children) segments.set(node.id, new Map());
    for (const child of node.children ?? []) visit(child, path);
  })(root, []);

  edges.forEach(({ from: source, to: target, signal }, index) => {
    function add(group = "", from: string | null = null, to: string | null = null) {
      const key = JSON.stringify([from, to, signal]);
      const segment = segments.get(group)?.get(key) ?? { from, to, signal, edges: [] };
      segments.get(group)?.set(key, segment);
      segment.edges.push(index);
    }
    const [up = [], down = []] = [paths.get(source), paths.get(target)];
    const fork = up.findIndex((id, depth) => id !== down[depth]);
    add(up[fork - 1], up[fork], down[fork]);
    for (let depth = fork; depth < up.length - 1; depth++) add(up[depth], up[depth + 1], null);
    for (let depth = fork; depth < down.length - 1; depth++) add(down[depth], null, down[depth + 1]);
  });
  return segments;
}

function place(node: LayoutNode, allSegments: Map<string, Map<string, Segment>>): Placed {
  const placed: Placed = { ...node, children: [], wires: [], ports: new Map() };
  if (!node.children?.length) return placed;

  const children = node.children.map((child) => place(child, allSegments));
  const segments = [...(allSegments.get(node.id)?.values() ?? [])];
  const indexOf = new Map(children.map(({ id }, index) => [id, index]));
  const ports = [
    ...new Set(segments.filter(({ from, to }) => from === null || to === null).map(({ signal }) => signal)),
  ];
  const end = (id: string | null, signal: string) => indexOf.get(id ?? "") ?? children.length + ports.indexOf(signal);
  const level = layOutLevel({
    sizes: children.map(({ width, height, children }) => ({ width, height, isOpen: children.length > 0 })),
    links: segments.map(({ from, to, signal }) => [end(from, signal), end(to, signal)]),
  });

  const isAtTop = (id: string | null) => (level.rects[indexOf.get(id ?? "") ?? -1]?.y ?? 0) < 1;
  const entering = segments.filter(({ from }) => from === null);
  const entersStraight = entering.length <= 1 && entering.every(({ to }) => isAtTop(to));
  const padding = node.id ? { ...PADDING, top: PADDING.top + (entersStraight ? 0 : FAN_HEIGHT) } : NO_PADDING;
  placed.width = Math.max(node.width, level.width + 2 * padding.side);
  placed.height = level.height + padding.top + padding.bottom;
  const offset = { x: (placed.width - level.width) / 2, y: padding.top };
  placed.children = children.flatMap((child, index) => {
    const rect = level.rects[index];
    return rect ? [{ placed: child, rect: shift(rect, offset) }] : [];
  });

  const routes = segments.map((segment, index): Route => {
    const [source, target] = [segment.from, segment.to].map((id) => placed.children[indexOf.get(id ?? "") ?? -1]);
    const points = (level.routes[index] ?? []).map((point) => shift(point, offset));
    const endAt = (child: typeof source): End | undefined => {
      const port = child?.placed.ports.get(segment.signal);
      return child && { rect: child.rect, port: port === undefined ? undefined : child.rect.x + port };
    };
    return { signal: segment.signal, points, source: endAt(source), target: endAt(target) };
  });
  placed.ports = attachRoutes(routes, placed.height);
  placed.wires = routes.map(({ points, target }, index) => {
    return { points, edges: segments[index]?.edges ?? [], arrives: target !== undefined && target.port === undefined };
  });
  return placed;
}

function shift<Shape extends Point>(shape: Shape, by: Point): Shape {
  return { ...shape, x: shape.x + by.x, y: shape.y + by.y };
}

function flatten(placed: Placed, origin: Point, into: Layout): void {
  for (const wire of placed.wires)
    into.wires.push({ ...wire, points: wire.points.map((point) => shift(point, origin)) });
  for (const child of placed.children) {
    const rect = shift(child.rect, origin);
    into.rects.set(child.placed.id, rect);
    flatten(child.placed, rect, into);
  }
}
