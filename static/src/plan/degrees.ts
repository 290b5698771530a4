/** A language model's degrees of parallelism, and the mesh that they stand for. */

import type { Pairs, Parallel, PlanRequest } from "../api/documents";
import { formatSizes } from "../format";

/** Outermost first. */
export const DEGREES = ["pp", "dp", "fsdp", "cp", "tp"] as const;
export type Degree = (typeof DEGREES)[number];

/** Those above 1. */
export const degreeSizes = (parallel: Parallel): Pairs<number> =>
  DEGREES.map((name) => [name, parallel[name] ?? 1] as const).filter(([, size]) => size > 1);

/** The axes of each stage's mesh. */
export function stageAxes(parallel: Parallel): Pairs<number> {
  const axes = degreeSizes(parallel).filter(([name]) => name !== "pp");
  return axes.length ? axes : [["device", 1]];
}

export const batchSharers = ({ dp = 1, fsdp = 1 }: Parallel) => dp * fsdp;

/** Only what has an effect, in one order, so that equal layouts are equal requests. Nothing is left of one device. */
export function plainDegrees(parallel: Parallel): Parallel | undefined {
  const { tp = 1, cp = 1, sequence, context } = parallel;
  const sizes = degreeSizes(parallel);
  const options = {
    ...(tp > 1 && sequence && { sequence }),
    ...(cp > 1 && context === "all_to_all" && { context }),
  };
  return sizes.length ? { ...Object.fromEntries(sizes), ...options } : undefined;
}

/** As the command line takes them. */
export function formatDegrees(parallel: Parallel): string {
  const { sequence, context } = plainDegrees(parallel) ?? {};
  const parts = [formatSizes(degreeSizes(parallel)), sequence && "sequence", context && `context=${context}`];
  return parts.filter(Boolean).join(", ");
}

/** The edit that takes a request's degrees away. A batch that they implied stays. */
export function withoutDegrees({ parallel, dims = [] }: PlanRequest): Pick<PlanRequest, "parallel" | "dims"> {
  const sharers = batchSharers(parallel ?? {});
  const isImplied = sharers > 1 && !dims.some(([name]) => name === "batch");
  return { parallel: undefined, dims: isImplied ? [...dims, ["batch", sharers]] : dims };
}
