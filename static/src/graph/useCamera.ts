/** Panning and zooming. The wheel scrolls, as on a page; with Ctrl, or as a pinch, it zooms. */

import { select } from "d3-selection";
import { type D3ZoomEvent, type ZoomTransform, zoom, zoomIdentity, zoomTransform } from "d3-zoom";
import type { RefObject } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { useSize } from "../parts/useSize";
import { detailByPhase } from "../state/phase";
import type { Rect } from "./geometry";

const SCALES: [number, number] = [0.02, 2.5];
const MARGIN = { top: 48, side: 24, bottom: 28 };
const READING_SCALE = 0.95;
const MAX_FIT_SCALE = 1.15;

/** The point of the graph at the middle of the view, and the scale. Null until the user moves the picture. */
const savedCamera = detailByPhase<[x: number, y: number, scale: number] | null>(
  "graph.camera",
  null,
  (stored) =>
    Array.isArray(stored) &&
    stored.length === 3 &&
    stored.every(Number.isFinite) &&
    stored[2] >= SCALES[0] &&
    stored[2] <= SCALES[1],
);

export type Camera = ReturnType<typeof useCamera>;

export function useCamera(ref: RefObject<HTMLDivElement | null>) {
  const size = useSize(ref);
  const [transform, setTransform] = useState(zoomIdentity);
  /** Until the user moves the picture, it is fitted again whenever it or the pane changes. */
  const wasMoved = useRef(false);
  const behaviour = useMemo(() => zoom<HTMLDivElement, unknown>().scaleExtent(SCALES).clickDistance(4), []);

  const now = () => (ref.current ? zoomTransform(ref.current) : zoomIdentity);
  const jumpTo = (next: ZoomTransform) => ref.current && behaviour.transform(select(ref.current), next);

  function panBy(x: number, y: number) {
    wasMoved.current = true;
    jumpTo(now().translate(x / now().k, y / now().k));
  }

  function zoomBy(factor: number) {
    wasMoved.current = true;
    if (ref.current) behaviour.scaleBy(select(ref.current), factor);
  }

  /** Centre a rectangle. If all of it would be smaller than `minScale`, show its top at a scale for reading, around `middle` if it is too wide. */
  function fit(rect: Rect, minScale = SCALES[0], middle = rect.x + rect.width / 2) {
    const width = size.width - 2 * MARGIN.side;
    const height = size.height - MARGIN.top - MARGIN.bottom;
    const across = Math.min(MAX_FIT_SCALE, width / rect.width);
    const whole = Math.min(across, height / rect.height);
    const scale = whole >= minScale ? whole : Math.max(minScale, Math.min(READING_SCALE, across));
    const top = MARGIN.top + Math.max(0, height - rect.height * scale) / 2;
    const x = size.width / 2 - (rect.width * scale > size.width ? middle : rect.x + rect.width / 2) * scale;
    jumpTo(zoomIdentity.translate(Math.round(x), Math.round(top - rect.y * scale)).scale(scale));
  }

  /** Fit at the user's wish, and stay there. */
  function show(rect: Rect) {
    wasMoved.current = true;
    fit(rect);
  }

  /** Go back to where the user or a link left the camera. Returns whether there is such a place. */
  function restore(): boolean {
    if (!savedCamera.value) return false;
    const [x, y, scale] = savedCamera.value;
    wasMoved.current = true;
    jumpTo(
      zoomIdentity
        .translate(size.width / 2, size.height / 2)
        .scale(scale)
        .translate(-x, -y),
    );
    return true;
  }

  /** Bring a rectangle to the middle, unless it is already in view. */
  function reveal(rect: Rect) {
    const [left, top] = now().apply([rect.x, rect.y]);
    const [right, bottom] = now().apply([rect.x + rect.width, rect.y + Math.min(rect.height, size.height / 4)]);
    const x = left < 0 || right > size.width ? (size.width - left - right) / 2 : 0;
    const y = top < MARGIN.top - 8 || bottom > size.height ? (size.height - top - bottom) / 2 : 0;
    if (x || y) panBy(x, y);
  }

  /** Slide just far enough to show a rectangle's sides. Its left side, with the title, comes first. */
  function nudgeSideways(rect: Rect) {
    const [left, right] = [now().applyX(rect.x), now().applyX(rect.x + rect.width)];
    panBy(Math.max(MARGIN.side - left, Math.min(0, size.width - MARGIN.side - right)), 0);
  }

  useLayoutEffect(() => {
    if (!ref.current) return;
    behaviour
      .filter((event) => (event.type === "wheel" ? event.ctrlKey || event.metaKey : !event.button))
      .wheelDelta((event) => -Math.max(-30, Math.min(30, event.deltaY)) / 100)
      .on("zoom", (event: D3ZoomEvent<HTMLDivElement, unknown>) => {
        if (event.sourceEvent) wasMoved.current = true;
        setTransform(event.transform);
        const { clientWidth = 0, clientHeight = 0 } = ref.current ?? {};
        const middle = event.transform.invert([clientWidth / 2, clientHeight / 2]);
        if (wasMoved.current) savedCamera.value = [...middle, event.transform.k];
      });
    const scroll = (event: WheelEvent) => {
      event.preventDefault();
      if (!event.ctrlKey && !event.metaKey) panBy(-event.deltaX, -event.deltaY);
    };
    select(ref.current).call(behaviour).on("dblclick.zoom", null).on("wheel.scroll", scroll, { passive: false });
  }, []);

  function areaAt(at: ZoomTransform): Rect {
    const [x, y] = at.invert([0, 0]);
    return { x, y, width: size.width / at.k, height: size.height / at.k };
  }

  const moves = { panBy, zoomBy, fit, show, restore, reveal, nudgeSideways };
  return { size, transform, visible: areaAt(transform), visibleNow: () => areaAt(now()), wasMoved, ...moves };
}
