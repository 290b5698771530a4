/** Where wires meet boxes and borders. dagre aims at centres; sliding the ends along the edges makes most wires straight. */

import type { Point, Rect } from "./geometry";

const INPUT_SPACING = 18;
const TITLE_HEIGHT = 24;

/** A box at the end of a wire. An open group fixes the wire's x with a port. */
export interface End {
  rect: Rect;
  port?: number;
}

/** Points come in pairs, one for each rank. A missing end is the border of the enclosing group. */
export interface Route {
  signal: string;
  points: Point[];
  source?: End;
  target?: End;
}

const clamp = (value: number, low: number, high: number) => Math.max(low, Math.min(high, value));

/** The x nearest to `wanted` at which a wire may meet this end. */
function nearest({ rect, port }: End, wanted: number): number {
  return port ?? clamp(wanted, rect.x + rect.width * 0.15, rect.x + rect.width * 0.85);
}

function slide(points: Point[], x: number): void {
  for (const point of points) point.x = x;
}

/** Move the ends of a group's routes in place. Returns the x at which each signal crosses the group's border. */
export function attachRoutes(routes: Route[], height: number): Map<string, number> {
  for (const { points, source, target } of routes) {
    const isDirect = points.length === 4;
    if (target?.port !== undefined) slide(points.slice(-2), target.port);
    if (source) {
      const own = points[0]?.x ?? 0;
      // Of two neighbours, the wire keeps to the middle of the narrower.
      const isNarrower = isDirect && (!target || (target.port === undefined && source.rect.width < target.rect.width));
      const straightDown = target ? nearest(target, own) : own;
      slide(points.slice(0, 2), nearest(source, isNarrower ? straightDown : (points[2]?.x ?? 0)));
    }
  }
  const arriving = routes.filter(({ target }) => target && target.port === undefined);
  for (const rect of new Set(arriving.map(({ target }) => target?.rect))) {
    spreadInputs(arriving.filter(({ target }) => target?.rect === rect));
  }

  const ports = new Map<string, number>();
  const crossing = routes.filter(({ source, target }) => !source || !target);
  // A port lines up with its shortest wire.
  for (const { signal, points, source } of crossing.sort((a, b) => a.points.length - b.points.length)) {
    const [border, inner, next] = source ? points.toReversed() : points;
    if (!border || !inner || !next) continue;
    const x = ports.get(signal) ?? next.x;
    ports.set(signal, x);
    Object.assign(border, { x, y: source ? height : 0 });
    Object.assign(inner, { x, y: source ? height : TITLE_HEIGHT });
  }
  return ports;
}

/** Give each wire into one box a place of its own on the top edge, as near as may be to where it comes from. */
function spreadInputs(routes: Route[]): void {
  const approach = ({ points, source }: Route) => points.at(source || points.length > 4 ? -3 : -1)?.x ?? 0;
  let left = Number.NEGATIVE_INFINITY;
  for (const [index, route] of routes.sort((a, b) => approach(a) - approach(b)).entries()) {
    if (!route.target) continue;
    const spacing = Math.min(INPUT_SPACING, (route.target.rect.width * 0.7) / routes.length);
    const right = nearest(route.target, Number.POSITIVE_INFINITY) - spacing * (routes.length - 1 - index);
    left = clamp(nearest(route.target, approach(route)), left + spacing, right);
    slide(route.points.slice(-2), left);
  }
}
