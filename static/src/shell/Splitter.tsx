import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { recall, remember } from "../state/storage";

const MIN_PERCENT = 15;
const MAX_PERCENT = 42;
const DEFAULT_PERCENT = { program: 33, modules: 27.5, inspector: 22 };
const KEY_STEPS = new Map([
  ["ArrowLeft", -1],
  ["ArrowRight", 1],
]);

interface Props {
  pane: keyof typeof DEFAULT_PERCENT;
  /** 1 if the pane grows as the splitter moves right, else -1. */
  direction: 1 | -1;
}

/** Sets a side pane's share of the window, by dragging or by arrow keys. */
export function Splitter({ pane, direction }: Props) {
  const [percent, setPercent] = useState(recall<number>(`${pane}-width`) ?? DEFAULT_PERCENT[pane]);
  const handle = useRef<HTMLHRElement>(null);

  useLayoutEffect(
    () =>
      handle.current?.parentElement?.style.setProperty(direction > 0 ? "--left-width" : "--right-width", `${percent}%`),
    [percent],
  );

  function resize(wanted: number) {
    const allowed = Math.min(MAX_PERCENT, Math.max(MIN_PERCENT, wanted));
    setPercent(allowed);
    remember(`${pane}-width`, allowed);
  }

  return (
    <hr
      ref={handle}
      class="splitter"
      tabIndex={0}
      aria-label={`Width of the ${pane} pane`}
      aria-orientation="vertical"
      aria-valuenow={Math.round(percent)}
      onPointerDown={(event) => {
        event.preventDefault();
        event.currentTarget.setPointerCapture(event.pointerId);
      }}
      onPointerMove={(event) => {
        const fromLeft = (100 * event.clientX) / innerWidth;
        if (event.currentTarget.hasPointerCapture(event.pointerId)) resize(direction > 0 ? fromLeft : 100 - fromLeft);
      }}
      onKeyDown={(event) => resize(percent + direction * (KEY_STEPS.get(event.key) ?? 0))}
    />
  );
}
