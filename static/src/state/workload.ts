/** Switching between workloads, and the changes that make a training step fit. */

import { batch, computed } from "@preact/signals";
import { pause } from "../api/client";
import type { Pairs, Parallel, PlanRequest, Remedy, Workload } from "../api/documents";
import { api } from "../api/routes";
import { count } from "../format";
import { plainDegrees, trainingOptions, withoutTraining } from "../plan/degrees";
import { dimsFor, plainWorkload, serves, trains, workloadOf } from "../plan/workload";
import { forwardRules, meshAxes, rules } from "./editing";
import { resource } from "./resource";
import { detail, editRemark, editRequest, planning, request, settledPlan } from "./store";
import { fieldsOf, isText } from "./view";

/** Remedies keep a planner busy for seconds, so they are not asked of a layout that is only passed through. */
const REMEDIES_PAUSE_MS = 600;

/** What a forward request cannot hold: the settings, ZeRO and the schedule, and the rules for gradients, state or caches with their mesh. */
interface SetAside {
  workload?: Workload;
  options?: Parallel;
  shard: Pairs<string>;
  mesh?: Pairs<number>;
}

const isRule = (stored: unknown) => Array.isArray(stored) && stored.length === 2 && stored.every(isText);
const shelf = (name: string) =>
  detail<SetAside>(name, { shard: [] }, (stored) => {
    const { shard } = fieldsOf(stored);
    return Array.isArray(shard) && shard.every(isRule);
  });
const TRAINING = { aside: shelf("workload.setAside"), subject: "gradients or state", verb: "train" };
const SERVING = { aside: shelf("workload.servingAside"), subject: "the cache", verb: "serve" };
const shelfOf = (asked: Pick<PlanRequest, "workload">) => (trains(asked) ? TRAINING : serves(asked) ? SERVING : null);

export async function switchWorkload(kind: Workload["kind"]): Promise<void> {
  const present = request.value;
  if (!present || (workloadOf(present).kind ?? "forward") === kind) return;
  const [left, entered] = [shelfOf(present), shelfOf({ workload: kind })];
  const dims = dimsFor({ workload: kind }, present);
  if (left === entered) return editRequest({ workload: plainWorkload({ ...workloadOf(present), kind }), dims });
  // Only a plan tells which rules are for the workload that is left.
  if (left && rules.value.length > 0) await settledPlan();
  if (request.value !== present) return;
  const kept = left ? forwardRules.value : rules.value;
  const dropped = rules.value.filter((rule) => !kept.includes(rule));
  const { workload, options, shard = [], mesh } = entered?.aside.value ?? {};
  const returning = JSON.stringify(mesh) === JSON.stringify(meshAxes.value) ? shard : [];
  const own = kept.filter(([pattern]) => !returning.some(([other]) => other === pattern));
  batch(() => {
    if (left) {
      left.aside.value = {
        workload: plainWorkload(present.workload),
        options: trainingOptions(present.parallel),
        shard: dropped,
        mesh: meshAxes.value,
      };
    }
    editRequest({
      workload: plainWorkload({ ...workload, kind }),
      dims,
      parallel:
        entered === TRAINING
          ? present.parallel && plainDegrees({ ...options, ...present.parallel })
          : withoutTraining(present.parallel),
      shard: [...own, ...returning],
    });
    if (left && dropped.length > 0) {
      editRemark.value = `Set aside ${count(dropped.length, "rule")} for ${left.subject}, until you ${left.verb} on this mesh again.`;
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
