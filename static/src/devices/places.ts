/** Where ops run: a place is a mesh and a target. */

import { computed } from "@preact/signals";
import { api } from "../api/routes";
import type { Plan } from "../plan/plan";
import type { Tensor } from "../plan/tensor";
import { DEVICE_HUES } from "../sharding/pieces";
import { resource } from "../state/resource";
import { plan, tab } from "../state/store";

export const attached = resource(
  computed(() => (tab.value === "devices" ? true : null)),
  api.attached,
);

export const isOp = (tensor: Tensor) => tensor.role === "activation" && !tensor.host;

/** A target's short name: `cuda:0` is `cuda`. */
export const laneOf = (target: string) => target.replace(/:0$/, "");

const familyOf = (target: string) => target.split(":")[0] ?? target;

/** The registered targets, each followed by its further devices that are attached or in use. */
export const lanes = computed(() => {
  const used = [...(plan.value?.tensors.values() ?? [])].map(({ device }) => device);
  const found = attached.latest.value?.value.devices.map(({ target }) => target) ?? [];
  const known = [...new Set([...used, ...found].map(laneOf))].sort();
  return (plan.value?.targets ?? []).flatMap((family) => [
    ...new Set([family, ...known.filter((lane) => familyOf(lane) === family)]),
  ]);
});

export const whyUnavailable = (lane: string) =>
  attached.latest.value?.value.unavailable.find(({ target }) => laneOf(target) === familyOf(lane))?.reason;

interface Place {
  mesh: number;
  lane: string;
  hue: number;
  ops: Tensor[];
}

/** The places in use. A target keeps its hue from edit to edit, and its later meshes take hues that are free. */
function findPlaces({ tensors, targets }: Plan): Place[] {
  const places: Place[] = [];
  for (const op of [...tensors.values()].filter(isOp)) {
    const lane = laneOf(op.device);
    const place = places.find((it) => it.mesh === op.mesh && it.lane === lane);
    if (place) place.ops.push(op);
    else places.push({ mesh: op.mesh, lane, hue: -1, ops: [op] });
  }
  const own = ({ lane }: Place) => targets.indexOf(familyOf(lane)) % DEVICE_HUES;
  places.sort((a, b) => a.mesh - b.mesh || own(a) - own(b));
  const isFree = (hue: number) => places.every((place) => place.hue !== hue);
  for (const place of places) if (isFree(own(place))) place.hue = own(place);
  for (const [index, place] of places.entries()) {
    if (place.hue < 0) place.hue = [...Array(DEVICE_HUES).keys()].find(isFree) ?? index % DEVICE_HUES;
  }
  return places;
}

export const places = computed(() => (plan.value ? findPlaces(plan.value) : []));

export const placeOf = (op: Tensor) =>
  places.value.find(({ mesh, lane }) => mesh === op.mesh && lane === laneOf(op.device));
