import { useLayoutEffect, useRef } from "preact/hooks";

type Stop = HTMLElement | SVGElement;

const DIRECTIONS = new Map([
  ["ArrowLeft", [-1, 0]],
  ["ArrowRight", [1, 0]],
  ["ArrowUp", [0, -1]],
  ["ArrowDown", [0, 1]],
]);

/** Props that make all the `[data-stop]` inside an element one tab stop. Arrow keys, Home and End move among them. */
export function useArrowKeys<Host extends Element>() {
  const ref = useRef<Host>(null);
  const stops = () => [...(ref.current?.querySelectorAll<Stop>("[data-stop]") ?? [])];

  function keepOneTabStop() {
    const all = stops();
    const entry =
      all.find((stop) => stop.matches(":focus")) ?? all.find((stop) => stop.ariaCurrent === "true") ?? all[0];
    for (const stop of all) stop.tabIndex = stop === entry ? 0 : -1;
  }
  useLayoutEffect(keepOneTabStop);

  function onKeyDown(event: KeyboardEvent) {
    const all = stops();
    const from = all.find((stop) => stop === event.target);
    const [x = 0, y = 0] = DIRECTIONS.get(event.key) ?? [];
    if (!from || event.altKey || !(x || y || event.key === "Home" || event.key === "End")) return;
    event.preventDefault();
    (x || y ? nearest(from, all, x, y) : all.at(event.key === "Home" ? 0 : -1))?.focus();
  }

  return { ref, onKeyDown, onFocusIn: keepOneTabStop };
}

/** The closest stop that lies wholly in the direction (x, y). Left and right stay in their row. */
function nearest(from: Stop, stops: Stop[], x: number, y: number): Stop | undefined {
  const start = from.getBoundingClientRect();
  const distances = stops.map((stop) => {
    const box = stop.getBoundingClientRect();
    const [right, left] = [box.left - start.right, start.left - box.right];
    const [below, above] = [box.top - start.bottom, start.top - box.bottom];
    const ahead = x ? (x > 0 ? right : left) : y > 0 ? below : above;
    const aside = x ? Math.max(below, above) : Math.max(right, left);
    return ahead < -2 || (x && aside > -2) ? Infinity : ahead + (aside > -2 ? 1000 + aside : 0);
  });
  const least = Math.min(...distances);
  return least < Infinity ? stops[distances.indexOf(least)] : undefined;
}
