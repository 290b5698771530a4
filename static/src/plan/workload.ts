/** What one step does with a program. A request may give just its kind, or leave it out. */

import type { PlanRequest, Workload } from "../api/documents";

const DEFAULTS = { optimizer: "adamw", learning_rate: 0.001, microbatches: 1, recompute: "none" } as const;

export function workloadOf(request: Pick<PlanRequest, "workload"> | null) {
  const given = request?.workload;
  return { ...DEFAULTS, ...(typeof given === "string" ? { kind: given } : given) };
}

export const trains = (request: Pick<PlanRequest, "workload"> | null) => workloadOf(request).kind === "train";

/** Only what has an effect, in one order, so that equal workloads are equal requests. */
export function plainWorkload(workload: PlanRequest["workload"]): Workload | undefined {
  const { kind, microbatches, recompute, optimizer, learning_rate, trainable, lora } = workloadOf({ workload });
  if (kind !== "train") return undefined;
  return {
    kind,
    ...(microbatches !== DEFAULTS.microbatches && { microbatches }),
    ...(recompute !== DEFAULTS.recompute && { recompute }),
    ...(optimizer !== DEFAULTS.optimizer && { optimizer }),
    ...(optimizer !== "none" && learning_rate !== DEFAULTS.learning_rate && { learning_rate }),
    ...(trainable && { trainable }),
    ...(lora && { lora }),
  };
}

/** The kind and each setting that is not the default, as the command line takes them. A forward pass has none. */
export function workloadWords(request: Pick<PlanRequest, "workload">): string[] {
  const { kind, trainable, lora, ...others } = plainWorkload(request.workload) ?? {};
  return [
    ...(kind ? [kind] : []),
    ...Object.entries(others).map(([name, value]) => `${name}=${value}`),
    ...(trainable ? [`trainable=${trainable.join("+")}`] : []),
    ...(lora ? [`lora=${lora.rank}`, `targets=${lora.targets.join("+")}`] : []),
  ];
}
