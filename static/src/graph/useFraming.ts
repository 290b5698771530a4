import { useLayoutEffect, useRef } from "preact/hooks";
import { selectedOp } from "../state/phase";
import { openGroups, plan, restoredSelection, selection } from "../state/store";
import { childrenOf } from "./boxes";
import type { Rect } from "./geometry";
import type { Scene } from "./placing";
import { openAroundSelection, scene } from "./scene";
import type { Camera } from "./useCamera";
import { overlaps } from "./World";

const READABLE_SCALE = 0.8;
const MAX_TRUNK_WIDTH = 1200;
/** A link's camera was set on a wider screen than this, and may have its selection outside this one. */
const PHONE_WIDTH = 480;

export const boundsOf = ({ width, height }: Scene): Rect => ({ x: -width / 2, y: 0, width, height });

/** The middle of the tallest open group of a width to read, which in a model is its layers. Else of the first box. */
function trunkOf({ placed }: Scene): number {
  const groups = placed.filter(({ box, rect }) => childrenOf(box) && rect.width < MAX_TRUNK_WIDTH);
  const trunk = groups.sort((a, b) => b.rect.height - a.rect.height)[0] ?? placed.find(({ box }) => !childrenOf(box));
  return trunk ? trunk.rect.x + trunk.rect.width / 2 : 0;
}

/** Keeps the right part of the graph in view. Put a group's id in the returned ref to hold it still while it toggles. */
export function useFraming(camera: Camera, drawn: Scene | null, selectedId: string | undefined) {
  const toggled = useRef<string | null>(null);
  const before = useRef<Scene | null>(null);
  /** A closed group that shows the selection gets another id when its layer leaves a stack. */
  const selectedBefore = useRef({ id: selectedId, selection: selection.value });
  const revealed = useRef<unknown>(null);
  const { width, height } = camera.size;
  const isInLayer = selectedOp.value?.scopes.some(({ isLayer }) => isLayer);
  const isRestored = selection.value === restoredSelection.value;

  useLayoutEffect(() => {
    if (!isRestored || !openGroups.value) openAroundSelection();
  }, [selection.value, plan.value]);

  useLayoutEffect(() => {
    if (!drawn || !width) return;
    if (!before.current && camera.restore() && isRestored && width > PHONE_WIDTH) revealed.current = selection.value;
    const anchor = toggled.current ?? selectedId ?? "";
    const isEdit = before.current?.plan !== drawn.plan && selectedBefore.current.selection === selection.value;
    const earlier = (!toggled.current && isEdit && selectedBefore.current.id) || anchor;
    const [from, to] = [before.current?.rects.get(earlier), drawn.rects.get(anchor)];
    const isHeld = toggled.current || camera.wasMoved.current || (isEdit && isInLayer);
    if (from && to && before.current !== drawn && isHeld) {
      const { k } = camera.transform;
      camera.panBy((from.x + from.width / 2 - to.x - to.width / 2) * k, (from.y - to.y) * k);
      if (toggled.current) camera.nudgeSideways(to);
    }
    const isLost = !overlaps(boundsOf(drawn), camera.visibleNow());
    if (isLost || !camera.wasMoved.current) camera.fit(boundsOf(drawn), READABLE_SCALE, trunkOf(drawn));
    before.current = drawn;
    toggled.current = null;
  }, [drawn, width, height]);
  useLayoutEffect(() => {
    selectedBefore.current = { id: selectedId, selection: selection.value };
  });

  useLayoutEffect(() => {
    const rect = drawn?.rects.get(selectedId ?? "");
    if (!rect || !width || scene.pending.value || revealed.current === selection.value) return;
    revealed.current = selection.value;
    camera.reveal(rect);
  }, [drawn, width, selection.value]);

  return toggled;
}
