/** The metro map of the present plan. */

import { computed } from "@preact/signals";
import { selectedOp, shownPlan } from "../state/phase";
import { detail } from "../state/store";
import { buildMetro, isFoldable, listRows } from "./metro";

export const showsAllLayers = detail("axes.allLayers", false, (stored) => typeof stored === "boolean");

/** Selecting within one layer keeps the map as it is. */
const selectedLayer = computed(() =>
  showsAllLayers.value ? undefined : selectedOp.value?.scopes.findLast(isFoldable),
);

export const metro = computed(() => {
  const folds = showsAllLayers.value ? () => false : isFoldable;
  return (
    shownPlan.value &&
    buildMetro(shownPlan.value, listRows(shownPlan.value, folds, selectedLayer.value?.tensors[0]?.scopes ?? []))
  );
});
