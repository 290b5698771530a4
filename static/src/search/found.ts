/** What the search has found. Views light it while the list of results is open. */

import { computed, signal } from "@preact/signals";
import { plan } from "../state/store";
import { findTensors } from "./query";

export const query = signal("");
export const isSearching = signal(false);

export const found = computed(() =>
  plan.value && isSearching.value && query.value.trim() ? new Set(findTensors(plan.value, query.value)) : null,
);
