/** The devices whose slices are lit, in the Sharding view and the inspector alike. */

import { computed, signal } from "@preact/signals";
import { detail } from "../state/store";

export const pointedDevices = signal<readonly number[] | null>(null);
const pinnedDevice = detail<number | null>("sharding.device", null, Number.isInteger);

export const litDevices = computed(
  () => pointedDevices.value ?? (pinnedDevice.value === null ? [] : [pinnedDevice.value]),
);

/** How a picture on the page answers its reader. One in a file has none. */
export const pointing = {
  /** Props that light devices under the pointer or the focus. */
  at(devices: readonly number[]) {
    const point = (at: readonly number[] | null) => () => {
      pointedDevices.value = at;
    };
    return {
      onPointerEnter: point(devices),
      onPointerLeave: point(null),
      onFocus: point(devices),
      onBlur: point(null),
    };
  },
  isPinned: (device: number) => pinnedDevice.value === device,
  togglePin(device: number) {
    pinnedDevice.value = pinnedDevice.value === device ? null : device;
  },
};

export type Pointing = typeof pointing;
