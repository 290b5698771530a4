/** The devices whose slices are lit, in the Sharding view and the inspector alike. */

import { computed, signal } from "@preact/signals";
import { detail } from "../state/store";

export const pointedDevices = signal<readonly number[] | null>(null);
export const pinnedDevice = detail<number | null>("sharding.device", null, Number.isInteger);

export const litDevices = computed(
  () => pointedDevices.value ?? (pinnedDevice.value === null ? [] : [pinnedDevice.value]),
);

/** Props that light devices under the pointer or the focus. */
export function pointsAt(devices: readonly number[]) {
  const point = (at: readonly number[] | null) => () => {
    pointedDevices.value = at;
  };
  return { onPointerEnter: point(devices), onPointerLeave: point(null), onFocus: point(devices), onBlur: point(null) };
}
