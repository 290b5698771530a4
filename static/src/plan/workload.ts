/** What one step does with a program. A request may give just its kind, or leave it out. */

import type { Pairs, PlanRequest, Workload } from "../api/documents";

const DEFAULTS = { optimizer: "adamw", learning_rate: 0.001, microbatches: 1, recompute: "none" } as const;

export function workloadOf(request: Pick<PlanRequest, "workload"> | null) {
  const given = request?.workload;
  return { ...DEFAULTS, ...(typeof given === "string" ? { kind: given } : given) };
}

export const trains = (request: Pick<PlanRequest, "workload"> | null) => workloadOf(request).kind === "train";

/** Whether a step has a cache. */
export const serves = (request: Pick<PlanRequest, "workload"> | null) =>
  decodes(request) || workloadOf(request).kind === "prefill";

export const decodes = (request: Pick<PlanRequest, "workload"> | null) => workloadOf(request).kind === "decode";

/** The sizes of one workload for another. A language model's `seq` is the `context` of decoding. */
export function dimsFor(
  wanted: Pick<PlanRequest, "workload">,
  given: Pick<PlanRequest, "workload" | "dims">,
): Pairs<number> | undefined {
  if (decodes(wanted) === decodes(given)) return given.dims;
  const [old, renamed] = decodes(wanted) ? ["seq", "context"] : ["context", "seq"];
  return given.dims?.map(([name, size]) => [name === old ? renamed : name, size]);
}

/** Only what has an effect, in one order, so that equal workloads are equal requests. */
export function plainWorkload(workload: PlanRequest["workload"]): Workload | undefined {
  const { kind, microbatches, recompute, optimizer, learning_rate, trainable, lora } = workloadOf({ workload });
  const { cache_dtype } = workloadOf({ workload });
  if (serves({ workload })) return { kind, ...(cache_dtype && { cache_dtype }) };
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
