/** The layout of children that follow one another: one straight column, with the wires that skip boxes beside it. */

import type { Level, Rect, Structure } from "./geometry";

/** Whether each child that has wires feeds the next such child, and no wire leads back. */
export function isColumn({ sizes, links }: Structure): boolean {
  const inner = links.filter((link) => link.every((end) => end < sizes.length));
  const wired = [...new Set(links.flat())].filter((end) => end < sizes.length).sort((a, b) => a - b);
  const joined = new Set(inner.map((link) => link.join()));
  const feedsNext = wired.slice(1).every((next, index) => joined.has(`${wired[index]},${next}`));
  return feedsNext && inner.every(([from, to]) => from < to);
}

export function layOutColumn({ sizes, links }: Structure, gap: number, laneGap: number): Level {
  // Boxes of one width line their chips up. An open group keeps the width that its content was laid out in.
  const common = Math.max(...sizes.map(({ width, isOpen }) => (isOpen ? 0 : width)));
  let bottom = -gap;
  const rects = sizes.map(({ width: own, height, isOpen }): Rect => {
    const [width, y] = [isOpen ? own : common, bottom + gap];
    bottom = y + height;
    return { x: -width / 2, y, width, height };
  });

  // Ports lie above the first box and below the last. Shorter wires take the lanes nearer the boxes.
  const spans = links.map(([from, to]) => ({
    from: from < sizes.length ? from : -1,
    to: Math.min(to, sizes.length),
    lane: 0,
  }));
  const reach = rects.map(({ width }) => width / 2);
  for (const span of spans.toSorted((a, b) => a.to - a.from - (b.to - b.from))) {
    span.lane = Math.max(...reach.slice(span.from + 1, span.to)) + laneGap;
    reach.fill(span.lane, span.from + 1, span.to);
  }

  const half = Math.max(...reach);
  const topOf = (index: number) => rects[index]?.y ?? bottom + gap;
  const bottomOf = (index: number) => topOf(index + 1) - gap;
  const routes = spans.map(({ from, to, lane }) => {
    const passing = to > from + 1 ? [topOf(from + 1), bottomOf(to - 1)].map((y) => ({ x: half + lane, y })) : [];
    const end = (y: number) => [y, y].map(() => ({ x: half, y }));
    return [...end(bottomOf(from)), ...passing, ...end(topOf(to))];
  });
  return { width: 2 * half, height: bottom, rects: rects.map((rect) => ({ ...rect, x: rect.x + half })), routes };
}
