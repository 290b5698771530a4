/** Switching between the forward pass and training, and the changes that make a training step fit. */

import { batch, computed } from "@preact/signals";
import { pause } from "../api/client";
import type { Pairs, Parallel, Remedy, Workload } from "../api/documents";
import { api } from "../api/routes";
import { count } from "../format";
import { plainDegrees, trainingOptions, withoutTraining } from "../plan/degrees";
import { plainWorkload, trains, workloadOf } from "../plan/workload";
import { forwardRules, meshAxes, rules } from "./editing";
import { resource } from "./resource";
import { detail, editRemark, editRequest, planning, request, settledPlan } from "./store";
import { fieldsOf, isText } from "./view";

/** Remedies keep a planner busy for seconds, so they are not asked of a layout that is only passed through. */
const REMEDIES_PAUSE_MS = 600;

/** What a forward request cannot hold: the settings, ZeRO and the schedule, and the rules for gradients and state with their mesh. */
interface SetAside {
  workload?: Workload;
  options?: Parallel;
  shard: Pairs<string>;
  mesh?: Pairs<number>;
}

const isRule = (stored: unknown) => Array.isArray(stored) && stored.length === 2 && stored.every(isText);
const setAside = detail<SetAside>("workload.setAside", { shard: [] }, (stored) => {
  const { shard } = fieldsOf(stored);
  return Array.isArray(shard) && shard.every(isRule);
});

export async function switchWorkload(kind: Workload["kind"]): Promise<void> {
  const present = request.value;
  if (!present || trains(present) === (kind === "train")) return;
  if (kind === "train") {
    const { workload, options, shard, mesh } = setAside.value;
    const returning = JSON.stringify(mesh) === JSON.stringify(meshAxes.value) ? shard : [];
    const own = rules.value.filter(([pattern]) => !returning.some(([other]) => other === pattern));
    const parallel = present.parallel && plainDegrees({ ...options, ...present.parallel });
    return editRequest({ workload: plainWorkload({ ...workload, kind }), parallel, shard: [...own, ...returning] });
  }
  // Only a plan tells which rules are for training.
  if (rules.value.length > 0) await settledPlan();
  if (request.value !== present) return;
  const kept = forwardRules.value;
  const shard = rules.value.filter((rule) => !kept.includes(rule));
  batch(() => {
    setAside.value = {
      workload: plainWorkload(present.workload),
      options: trainingOptions(present.parallel),
      shard,
      mesh: meshAxes.value,
    };
    editRequest({ workload: undefined, parallel: withoutTraining(present.parallel), shard: kept });
    if (shard.length > 0) {
      editRemark.value = `Set aside ${count(shard.length, "rule")} for gradients or state, until you train on this mesh again.`;
    }
  });
}

export function changeWorkload(change: Workload): void {
  editRequest({ workload: plainWorkload({ ...workloadOf(request.value), ...change }) });
}

/** Whether the request on screen has been planned as a training step that does not fit. */
export const needsRemedy = computed(() => {
  const planned = planning.current.value;
  return Boolean(planned?.training && !planned.totals.fits);
});

export const remedies = resource(
  computed(() => (needsRemedy.value ? request.value : null)),
  async (wanted, abort) => {
    await pause(REMEDIES_PAUSE_MS);
    return api.remedies(wanted, abort);
  },
);

/** A remedy was planned with the present rules and sizes. Sizes that the degrees implied must therefore stay. */
export function applyRemedy({ workload, parallel }: Remedy): void {
  const dims = Object.entries(planning.current.value?.dims ?? {});
  editRequest({ workload: plainWorkload(workload), parallel: plainDegrees(parallel ?? {}), dims });
}
