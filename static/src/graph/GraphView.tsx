import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { plan, restoredSelection, select, selection, title } from "../state/store";
import { BoxView } from "./BoxView";
import type { GroupBox } from "./boxes";
import { focusOf } from "./focus";
import type { Rect } from "./level";
import { childrenOf, openAroundSelection, type Scene, scene, toggleGroup } from "./scene";
import { type Camera, useCamera } from "./useCamera";
import { Wires } from "./Wires";

const READABLE_SCALE = 0.68;
const DETAIL_SCALE = 0.4;
const OVERSCAN = 400;
const PAN_STEP = 80;
const ZOOM_STEP = 1.3;

const boundsOf = ({ width, height }: Scene): Rect => ({ x: -width / 2, y: 0, width, height });

const overlaps = (a: Rect, b: Rect, margin: number) =>
  a.x < b.x + b.width + margin &&
  b.x < a.x + a.width + margin &&
  a.y < b.y + b.height + margin &&
  b.y < a.y + a.height + margin;

export function GraphView() {
  const canvas = useRef<HTMLDivElement>(null);
  const camera = useCamera(canvas);
  // Until the first layout of this program arrives, the latest one is another program's.
  const stale = useMemo(() => (scene.latest.value?.value.plan === plan.value ? null : scene.latest.value), []);
  const drawn = scene.latest.value === stale ? null : (scene.latest.value?.value ?? null);
  const focus = drawn && focusOf(drawn);
  const toggled = useFraming(camera, drawn, focus?.anchor);
  const { x, y, k } = camera.transform;

  function toggle(box: GroupBox) {
    toggled.current = box.id;
    toggleGroup(box.scope);
  }

  function onKeyDown(event: KeyboardEvent) {
    const action = new Map([
      ["ArrowUp", () => camera.panBy(0, PAN_STEP)],
      ["ArrowDown", () => camera.panBy(0, -PAN_STEP)],
      ["ArrowLeft", () => camera.panBy(PAN_STEP, 0)],
      ["ArrowRight", () => camera.panBy(-PAN_STEP, 0)],
      ["+", () => camera.zoomBy(ZOOM_STEP)],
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
        aria-label="Graph. Arrow keys pan, plus and minus zoom."
        // biome-ignore lint/a11y/noNoninteractiveTabindex: the canvas takes keys that pan and zoom it
        tabIndex={0}
        onClick={() => select(null)}
        onKeyDown={onKeyDown}
      >
        {drawn && focus && (
          <div class="world" data-detail={k >= DETAIL_SCALE} style={`transform: translate(${x}px, ${y}px) scale(${k})`}>
            <Wires
              scene={drawn}
              focus={focus}
              top={camera.visible.y}
              bottom={camera.visible.y + camera.visible.height}
            />
            {drawn.placed
              .filter(({ rect }) => overlaps(rect, camera.visible, OVERSCAN))
              .map(({ box, rect, depth }) => (
                <BoxView
                  depth={depth}
                  key={box.id}
                  plan={drawn.plan}
                  box={box}
                  rect={rect}
                  isDim={focus.isDim(box)}
                  hasDetail={k >= DETAIL_SCALE}
                  onToggle={toggle}
                  onKeyboardFocus={camera.reveal}
                />
              ))}
          </div>
        )}
      </div>
      {drawn && <Breadcrumb scene={drawn} camera={camera} />}
      <div class="zoom-controls">
        <button type="button" aria-label="Zoom out" onClick={() => camera.zoomBy(1 / ZOOM_STEP)}>
          −
        </button>
        <button type="button" aria-label="Zoom in" onClick={() => camera.zoomBy(ZOOM_STEP)}>
          +
        </button>
        <button type="button" onClick={() => drawn && camera.fit(boundsOf(drawn))}>
          Fit
        </button>
      </div>
    </div>
  );
}

/** Keeps the right part of the graph in view. Put a group's id in the returned ref to hold it still while it toggles. */
function useFraming(camera: Camera, drawn: Scene | null, selectedId: string | undefined) {
  const toggled = useRef<string | null>(null);
  const before = useRef<Scene | null>(null);
  const revealed = useRef<unknown>(null);
  const { width, height } = camera.size;

  useLayoutEffect(() => {
    if (selection.value !== restoredSelection.value) openAroundSelection();
  }, [selection.value, plan.value]);

  useLayoutEffect(() => {
    if (!drawn || !width) return;
    const anchor = toggled.current ?? selectedId ?? "";
    const [from, to] = [before.current?.rects.get(anchor), drawn.rects.get(anchor)];
    if (!toggled.current && !camera.wasMoved.current) camera.fit(boundsOf(drawn), READABLE_SCALE);
    else if (from && to && before.current !== drawn) {
      const { k } = camera.transform;
      camera.panBy((from.x + from.width / 2 - to.x - to.width / 2) * k, (from.y - to.y) * k);
      if (toggled.current) camera.nudgeSideways(to);
    }
    before.current = drawn;
    toggled.current = null;
  }, [drawn, width, height]);

  useLayoutEffect(() => {
    const rect = drawn?.rects.get(selectedId ?? "");
    if (!rect || !width || scene.pending.value || revealed.current === selection.value) return;
    revealed.current = selection.value;
    camera.reveal(rect);
  }, [drawn, width, selection.value]);

  return toggled;
}

/** The open groups around the middle of the view. Clicking one fits it. */
function Breadcrumb({ scene, camera }: { scene: Scene; camera: Camera }) {
  const { x, y, width, height } = camera.visible;
  const middle = { x: x + width / 2, y: y + height / 2, width: 0, height: 0 };
  const groups = scene.placed.filter(({ box, rect }) => childrenOf(box) && overlaps(rect, middle, 0));
  const crumbs = [
    { label: title.value, rect: boundsOf(scene) },
    ...groups.map(({ box, rect }) => ({ label: box.title, rect })),
  ];
  if (!scene.placed.some(({ box }) => box.kind === "group")) return null;
  return (
    <nav class="breadcrumb" aria-label="Groups in view">
      {crumbs.map(({ label, rect }, index) => (
        <button key={index} type="button" onClick={() => camera.fit(rect)}>
          {label}
        </button>
      ))}
    </nav>
  );
}
