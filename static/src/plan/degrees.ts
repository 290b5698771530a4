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

/** The axes of each stage's mesh. */
export function stageAxes(parallel: Parallel): Pairs<number> {
  const axes = degreeSizes(parallel).filter(([name]) => name !== "pp");
  return axes.length ? axes : [["device", 1]];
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
  const { pp = 1, tp = 1, cp = 1, sequence, context, zero = 0, schedule = "1f1b", chunks } = parallel;
  const sizes = degreeSizes(parallel);
  const options = {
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
  const { sequence, context, zero, schedule, chunks } = plainDegrees(parallel) ?? {};
  const options = Object.entries({ context, zero, schedule, chunks }).map(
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
