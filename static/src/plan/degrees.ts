/** A language model's degrees of parallelism, and the mesh that they stand for. */

import type { Pairs, Parallel, PlanRequest } from "../api/documents";
import { formatSizes } from "../format";

/** Outermost first. */
export const DEGREES = ["pp", "dp", "fsdp", "cp", "tp"] as const;
export type Degree = (typeof DEGREES)[number];

export const USUAL_CHUNKS = 2;

/** Those above 1. */
export const degreeSizes = (parallel: Parallel): Pairs<number> =>
  DEGREES.map((name) => [name, parallel[name] ?? 1] as const).filter(([, size]) => size > 1);

const commonFactor = (a: number, b: number): number => (b ? commonFactor(b, a % b) : a);

/** The axes of each stage's mesh. A degree that gives `ep` only some of its devices becomes two, as on the server. */
export function stageAxes(parallel: Parallel): Pairs<number> {
  let wanted = parallel.ep ?? 1;
  const axes = degreeSizes({ ...parallel, pp: 1 })
    .toReversed()
    .flatMap(([name, size]): Pairs<number> => {
      const taken = commonFactor(size, wanted);
      wanted /= taken;
      if (taken === 1 || taken === size) return [[name, size]];
      const parts: Pairs<number> = [
        [`${name}_ep`, taken],
        [name, size / taken],
      ];
      return name === "tp" ? parts.toReversed() : parts;
    });
  return axes.length ? axes.toReversed() : [["device", 1]];
}

/** The layout after a change. `ep` adds no devices, so a larger one raises `dp`, and fewer devices lower it. */
export function changedDegrees(parallel: Parallel, change: Parallel): Parallel {
  const changed = { ...parallel, ...change };
  const { ep = 1, dp = 1, fsdp = 1, cp = 1, tp = 1 } = changed;
  const fitting = commonFactor(ep, dp * fsdp * cp * tp);
  return { ...changed, ...(change.ep ? { dp: (dp * ep) / fitting } : { ep: fitting }) };
}

export const batchSharers = ({ dp = 1, fsdp = 1 }: Parallel) => dp * fsdp;

/** Whether there are devices with equal weights, over which ZeRO can split. */
export const hasReplicas = ({ dp = 1, cp = 1 }: Parallel) => dp * cp > 1;

/** The options that say how a layout is trained, and not how it is split. */
export const trainingOptions = ({ zero, schedule, chunks }: Parallel = {}): Parallel => ({ zero, schedule, chunks });

/** The layout as a forward pass takes it. */
export const withoutTraining = (parallel: Parallel | undefined) => plainDegrees({ ...parallel, ...trainingOptions() });

/** Only what has an effect, in one order, so that equal layouts are equal requests. Nothing is left of one device. */
export function plainDegrees(parallel: Parallel): Parallel | undefined {
  const {
    pp = 1,
    tp = 1,
    cp = 1,
    ep = 1,
    imbalance = 1,
    sequence,
    context,
    zero = 0,
    schedule = "1f1b",
    chunks,
  } = parallel;
  const sizes = degreeSizes(parallel);
  const options = {
    ...(ep > 1 && { ep }),
    ...(ep > 1 && imbalance > 1 && { imbalance }),
    ...(tp > 1 && sequence && { sequence }),
    ...(cp > 1 && context === "all_to_all" && { context }),
    ...(hasReplicas(parallel) && zero > 0 && { zero }),
    ...(pp > 1 && schedule !== "1f1b" && { schedule }),
    ...(pp > 1 && schedule === "interleaved" && (chunks ?? USUAL_CHUNKS) !== USUAL_CHUNKS && { chunks }),
  };
  return sizes.length ? { ...Object.fromEntries(sizes), ...options } : undefined;
}

/** As the command line takes them. */
export function formatDegrees(parallel: Parallel): string {
  const { ep, imbalance, sequence, context, zero, schedule, chunks } = plainDegrees(parallel) ?? {};
  const options = Object.entries({ ep, imbalance, context, zero, schedule, chunks }).map(
    ([name, value]) => value && `${name}=${value}`,
  );
  const parts = [formatSizes(degreeSizes(parallel)), sequence && "sequence", ...options];
  return parts.filter(Boolean).join(", ");
}

/** The edit that takes a request's degrees away. A batch that they implied stays. */
export function withoutDegrees({ parallel, dims = [] }: PlanRequest): Pick<PlanRequest, "parallel" | "dims"> {
  const sharers = batchSharers(parallel ?? {});
  const isImplied = sharers > 1 && !dims.some(([name]) => name === "batch");
  return { parallel: undefined, dims: isImplied ? [...dims, ["batch", sharers]] : dims };
}
