import { useMemo, useRef } from "preact/hooks";
import { found } from "../search/found";
import { shownPlan } from "../state/phase";
import { plan, select, selection, title } from "../state/store";
import type { GroupBox } from "./boxes";
import { childrenOf } from "./boxes";
import { focusOf } from "./focus";
import type { Rect } from "./geometry";
import type { Scene } from "./placing";
import { scene, toggleGroup } from "./scene";
import { type Camera, useCamera } from "./useCamera";
import { boundsOf, useFraming } from "./useFraming";
import { overlaps, World } from "./World";

const DETAIL_SCALE = 0.4;
const TILE = 256;
const PAN_STEP = 80;
const ZOOM_STEP = 1.3;

/** The visible area, grown to whole tiles with one to spare. A pan within it only moves what is already drawn. */
function tilesAround({ x, y, width, height }: Rect): Rect {
  const start = (edge: number) => (Math.floor(edge / TILE) - 1) * TILE;
  const length = (size: number) => (Math.ceil(size / TILE) + 3) * TILE;
  return { x: start(x), y: start(y), width: length(width), height: length(height) };
}

export function GraphView() {
  const canvas = useRef<HTMLDivElement>(null);
  const camera = useCamera(canvas);
  // Until the first layout of this program and phase arrives, the latest one is another's.
  const stale = useMemo(() => (scene.latest.value?.value.plan === shownPlan.value ? null : scene.latest.value), []);
  const drawn = scene.latest.value === stale ? null : (scene.latest.value?.value ?? null);
  const focus = useMemo(() => drawn && focusOf(drawn), [drawn, plan.value, selection.value, found.value]);
  const toggled = useFraming(camera, drawn, focus?.anchor);
  const { x, y, k } = camera.transform;
  const [area, hasDetail] = [tilesAround(camera.visible), k >= DETAIL_SCALE];

  function toggle(box: GroupBox) {
    toggled.current = box.id;
    toggleGroup(box.scope);
  }

  const world = useMemo(
    () =>
      drawn &&
      focus && (
        <World
          scene={drawn}
          focus={focus}
          area={area}
          hasDetail={hasDetail}
          onToggle={toggle}
          onKeyboardFocus={camera.reveal}
        />
      ),
    [focus, hasDetail, ...Object.values(area), ...Object.values(camera.size)],
  );

  function onKeyDown(event: KeyboardEvent) {
    const action = new Map([
      ["ArrowUp", () => camera.panBy(0, PAN_STEP)],
      ["ArrowDown", () => camera.panBy(0, -PAN_STEP)],
      ["ArrowLeft", () => camera.panBy(PAN_STEP, 0)],
      ["ArrowRight", () => camera.panBy(-PAN_STEP, 0)],
      ["+", () => camera.zoomBy(ZOOM_STEP)],
      ["=", () => camera.zoomBy(ZOOM_STEP)],
      ["0", () => drawn && camera.show(boundsOf(drawn))],
      ["-", () => camera.zoomBy(1 / ZOOM_STEP)],
    ]).get(event.key);
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  return (
    <div class="graph-view">
      <div
        ref={canvas}
        class="canvas"
        role="application"
        aria-label="Graph. Arrow keys pan, plus and minus zoom, and zero fits."
        // biome-ignore lint/a11y/noNoninteractiveTabindex: the canvas takes keys that pan and zoom it
        tabIndex={0}
        onClick={() => select(null)}
        onKeyDown={onKeyDown}
      >
        <div class="world" data-detail={hasDetail} style={`transform: translate(${x}px, ${y}px) scale(${k})`}>
          {world}
        </div>
      </div>
      {drawn && <Breadcrumb scene={drawn} camera={camera} />}
      <div class="zoom-controls">
        <button type="button" aria-label="Zoom out" onClick={() => camera.zoomBy(1 / ZOOM_STEP)}>
          −
        </button>
        <button type="button" aria-label="Zoom in" onClick={() => camera.zoomBy(ZOOM_STEP)}>
          +
        </button>
        <button type="button" onClick={() => drawn && camera.show(boundsOf(drawn))}>
          Fit
        </button>
      </div>
    </div>
  );
}

/** The open groups around the middle of the view. Clicking one fits it. */
function Breadcrumb({ scene, camera }: { scene: Scene; camera: Camera }) {
  const { x, y, width, height } = camera.visible;
  const middle = { x: x + width / 2, y: y + height / 2, width: 0, height: 0 };
  const groups = scene.placed.filter(({ box, rect }) => childrenOf(box) && overlaps(rect, middle));
  const crumbs = [
    { label: title.value, rect: boundsOf(scene) },
    ...groups.map(({ box, rect }) => ({ label: box.title, rect })),
  ];
  if (!scene.placed.some(({ box }) => box.kind === "group")) return null;
  return (
    <nav class="breadcrumb" aria-label="Groups in view">
      {crumbs.map(({ label, rect }, index) => (
        <button key={index} type="button" onClick={() => camera.show(rect)}>
          {label}
        </button>
      ))}
    </nav>
  );
}
