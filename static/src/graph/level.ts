/** The layout of one group's children, cached by structure. */

import { type EdgeLabel, Graph, type GraphLabel, layout, type NodeLabel } from "@dagrejs/dagre";
import { isColumn, layOutColumn } from "./column";
import type { Level, Point, Rect, Structure } from "./geometry";

const SPACING = { ranksep: 24, nodesep: 20, edgesep: 14 };
const MAX_CACHED = 500;

const cache = new Map<string, Level>();

export function layOutLevel(structure: Structure): Level {
  const key = JSON.stringify(structure);
  const level = cache.get(key) ?? compute(structure);
  if (cache.size >= MAX_CACHED) cache.clear();
  cache.set(key, level);
  return level;
}

function runDagre({ sizes, links }: Structure) {
  const graph = new Graph<GraphLabel, NodeLabel, EdgeLabel>().setGraph({ ...SPACING });
  for (const [index, size] of sizes.entries()) graph.setNode(`${index}`, { ...size });
  // Tying the ports of a border to one node holds them in one rank.
  const tie = (from: string, to: string) => {
    for (const id of [from, to]) graph.setNode(id, { width: 1, height: 1 });
    graph.setEdge(from, to, { weight: 100 });
  };
  for (const [from, to] of links) {
    if (from >= sizes.length) tie("top", `${from}`);
    if (to >= sizes.length) tie(`${to}`, "bottom");
    graph.setEdge(`${from}`, `${to}`, {});
  }
  layout(graph);
  return graph;
}

function compute(structure: Structure): Level {
  if (isColumn(structure)) return layOutColumn(structure, SPACING.ranksep, SPACING.edgesep);
  const graph = runDagre(structure);
  const centreOf = (index: number): Point => {
    const { x = 0, y = 0 } = graph.node(`${index}`);
    // Mirrored, since dagre puts later children further left.
    return { x: -x, y };
  };
  const rankHeights = new Map<number, number>();
  const rects = structure.sizes.map(({ width, height }, index) => {
    const { x, y } = centreOf(index);
    rankHeights.set(y, Math.max(height, rankHeights.get(y) ?? 0));
    return { x: x - width / 2, y: y - height / 2, width, height };
  });

  const across = ({ x, y }: Point): [Point, Point] => {
    const half = (rankHeights.get(y) ?? 0) / 2;
    return [
      { x, y: y - half },
      { x, y: y + half },
    ];
  };
  let detour = Math.max(...rects.map(({ x, width }) => x + width));
  const routes = structure.links.map(([from, to]) => {
    const [origin, goal] = [centreOf(from), centreOf(to)];
    const [start, end] = [across(origin), across(goal)];
    const [source, target] = [rects[from], rects[to]];
    if (source) start[0].y = source.y + source.height;
    if (target) end[1].y = target.y;
    if (goal.y < origin.y) {
      // A module that is called twice makes a loop between groups. Its wire climbs back beside everything.
      detour += SPACING.edgesep;
      const turn = SPACING.ranksep / 2;
      return [...start, { x: detour, y: start[1].y + turn }, { x: detour, y: end[0].y - turn }, ...end];
    }
    const bends = (graph.edge(`${from}`, `${to}`).points ?? []).filter(({ y }) => y > origin.y && y < goal.y);
    // A port may share its rank with boxes, and then its wire has to pass them.
    const passed = [...(source ? [] : [origin]), ...bends.map(({ x, y }) => ({ x: -x, y })), ...(target ? [] : [goal])];
    return [...start, ...passed.filter(({ y }) => rankHeights.has(y)).flatMap(across), ...end];
  });
  return crop(rects, routes);
}

/** Move the drawing to the origin. Ports lie outside its height, in the group's padding. */
function crop(rects: Rect[], routes: Point[][]): Level {
  const points = routes.flat();
  const xs = [...rects.flatMap(({ x, width }) => [x, x + width]), ...points.map(({ x }) => x)];
  const left = xs.reduce((a, b) => Math.min(a, b));
  const width = xs.reduce((a, b) => Math.max(a, b)) - left;
  const top = Math.min(...rects.map(({ y }) => y));
  const height = Math.max(...rects.map(({ y, height }) => y + height)) - top;
  for (const shape of [...rects, ...points]) {
    shape.x -= left;
    shape.y -= top;
  }
  return { width, height, rects, routes };
}
