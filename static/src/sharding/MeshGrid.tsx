import type { Mesh } from "../api/documents";
import { useArrowKeys } from "../parts/useArrowKeys";
import { type MeshLayout, TITLE_HEIGHT } from "./layout";
import { coordinatesOf } from "./pieces";
import { pinnedDevice, pointsAt } from "./pointing";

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
}

/** The mesh's devices. Pointing at one lights its slices, and a click keeps them lit. */
export function MeshGrid({ layout, hues, lit, idle }: Props) {
  const { mesh, devices, columns, pitch, across, down } = layout;
  const [left, top] = [down ? 18 : 0, TITLE_HEIGHT + (across ? 12 : 0)];
  return (
    <g class="mesh-grid" transform={`translate(${layout.x} ${layout.y})`} {...useArrowKeys<SVGGElement>()}>
      <text class="mesh-title" y={13}>
        {layout.title}
      </text>
      {across && (
        <text class="axis-name" x={left + 2} y={top - 5}>
          {across} →
        </text>
      )}
      {down && (
        <text class="axis-name" transform={`translate(10 ${top + 2}) rotate(-90)`} text-anchor="end">
          ← {down}
        </text>
      )}
      {devices.map((device, index) => {
        const toggle = () => {
          pinnedDevice.value = pinnedDevice.value === device ? null : device;
        };
        const [x, y] = [left + ((index % columns) + 0.5) * pitch, top + (Math.floor(index / columns) + 0.5) * pitch];
        return (
          // biome-ignore lint/a11y/useSemanticElements: SVG has no button element
          <g
            key={device}
            class="device"
            role="button"
            aria-label={`device ${device}, at ${formatCoordinates(mesh, device)}`}
            aria-pressed={pinnedDevice.value === device}
            transform={`translate(${x} ${y})`}
            data-stop
            data-device-hue={hues.get(device)}
            data-idle={idle.includes(device)}
            data-dim={lit.length > 0 && !lit.includes(device)}
            onClick={toggle}
            onKeyDown={(event) => {
              if (event.key !== "Enter" && event.key !== " ") return;
              event.preventDefault();
              toggle();
            }}
            {...pointsAt([device])}
          >
            <circle r={pitch / 2 - 2} />
            <text y={4} text-anchor="middle">
              {device}
            </text>
          </g>
        );
      })}
    </g>
  );
}
