import type { Mesh } from "../api/documents";
import { useArrowKeys } from "../parts/useArrowKeys";
import { deviceFill } from "../pictures/colours";
import { type MeshLayout, TITLE_HEIGHT } from "./layout";
import { CAPTION, fading, TITLE } from "./looks";
import { coordinatesOf } from "./pieces";
import type { Pointing } from "./pointing";

export const formatCoordinates = (mesh: Mesh, device: number) =>
  coordinatesOf(mesh, device)
    .map((coordinate, axis) => `${mesh.axes[axis]?.name}=${coordinate}`)
    .join(", ");

interface Props {
  layout: MeshLayout;
  hues: Map<number, number>;
  lit: readonly number[];
  /** The devices that hold nothing. */
  idle: number[];
  pointing?: Pointing;
}

/** The mesh's devices. Pointing at one lights its slices, and a click keeps them lit. */
export function MeshGrid({ layout, hues, lit, idle, pointing }: Props) {
  const { mesh, devices, columns, pitch, across, down } = layout;
  const [left, top] = [down ? 18 : 0, TITLE_HEIGHT + (across ? 12 : 0)];
  return (
    <g class="mesh-grid" transform={`translate(${layout.x} ${layout.y})`} {...useArrowKeys<SVGGElement>()}>
      <text {...TITLE} y={13}>
        {layout.title}
      </text>
      {across && (
        <text {...CAPTION} x={left + 2} y={top - 5}>
          {across} →
        </text>
      )}
      {down && (
        <text {...CAPTION} transform={`translate(10 ${top + 2}) rotate(-90)`} text-anchor="end">
          ← {down}
        </text>
      )}
      {devices.map((device, index) => {
        const toggle = () => pointing?.togglePin(device);
        const isPinned = pointing?.isPinned(device);
        const isIdle = idle.includes(device);
        const disc = isIdle
          ? { fill: "var(--canvas)", stroke: "var(--wire)", "stroke-dasharray": "3 2" }
          : { fill: deviceFill(hues.get(device)) };
        const [x, y] = [left + ((index % columns) + 0.5) * pitch, top + (Math.floor(index / columns) + 0.5) * pitch];
        return (
          // biome-ignore lint/a11y/useSemanticElements: SVG has no button element
          <g
            key={device}
            class="device"
            role="button"
            aria-label={`device ${device}, at ${formatCoordinates(mesh, device)}`}
            aria-pressed={isPinned}
            transform={`translate(${x} ${y})`}
            data-stop
            {...fading(lit, [device])}
            onClick={toggle}
            onKeyDown={(event) => {
              if (event.key !== "Enter" && event.key !== " ") return;
              event.preventDefault();
              toggle();
            }}
            {...pointing?.at([device])}
          >
            <circle r={pitch / 2 - 2} {...disc} {...(isPinned && { stroke: "var(--text)", "stroke-width": 2 })} />
            <text y={4} text-anchor="middle" font-weight={700} fill={isIdle ? undefined : "var(--on-device)"}>
              {device}
            </text>
          </g>
        );
      })}
    </g>
  );
}
