/** The figures of serving, for a request that has a cache. */

import { computed } from "@preact/signals";
import { pause } from "../api/client";
import { api } from "../api/routes";
import { plainWorkload, serves, workloadOf } from "../plan/workload";
import { resource } from "./resource";
import { editRequest, planning, request } from "./store";

/** They keep a planner busy for seconds, so they are not asked of a layout that is only passed through. */
const PAUSE_MS = 600;

export const serving = resource(
  computed(() => (serves(request.value) && planning.current.value ? request.value : null)),
  async (wanted, abort) => {
    await pause(PAUSE_MS);
    return api.serving(wanted, abort);
  },
);

/** The chart's batches are those of decoding, whatever the step on screen is. */
export function serveBatch(size: number): void {
  const { context } = serving.latest.value?.value ?? {};
  if (context === undefined || !serves(request.value)) return;
  const workload = plainWorkload({ ...workloadOf(request.value), kind: "decode" });
  editRequest({ workload, dims: Object.entries({ batch: size, context }) });
}
