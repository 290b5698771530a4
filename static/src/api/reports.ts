/** The calls and documents behind the Sharding, Devices, Kernels, Run and Compare views. */

import { API, post, send, toWire } from "./client";
import type { Explanation, Job, Move, PlanRequest, RunReport, Shard, Totals } from "./documents";

export interface Holdings {
  placement: string;
  shards: Shard[];
}

export interface Exchange {
  kind: string;
  op: string;
  before: Holdings;
  after: Holdings;
}

export interface FullExplanation extends Explanation {
  exchanges?: Exchange[];
}

export interface DeviceCost {
  device: number;
  weight_bytes: number;
  peak_bytes: number;
  flops: number;
}

export interface Attached {
  devices: { target: string; name: string; architecture: string; cores: number; memory_bytes: number }[];
  unavailable: { target: string; reason: string }[];
}

export type Trace = (string | number)[][];

export interface Kernel {
  name: string;
  target: string;
  /** The ops fused in its first launch, and the tensors that all its launches make. */
  ops: string[];
  tensors: string[];
  lines: number[];
  /** The op kind whose strategy chose it, and the target key under which `strategies` overrides that. */
  op: string;
  key: string;
  implementation: string;
  implementations: string[];
  launches: number;
  /** Null where the schedule cannot be edited. */
  trace: Trace | null;
  code: Partial<Record<"loops" | "schedule" | "llvm" | "asm" | "report", string>>;
}

export interface Timing {
  implementation: string;
  seconds: number | null;
  error: string | null;
  /** Only an edited schedule has it. */
  code?: Kernel["code"];
}

/** Its times are of one launch, and null if it could not be measured. It has a trace once it has a winner. */
export interface TunedKernel {
  name: string;
  launches: number;
  share: number;
  before_seconds: number | null;
  after_seconds: number | null;
  trace: Trace | null;
}

export interface TuningStage {
  name: string;
  candidates: number;
  refused: number;
  seconds: number;
  /** The commonest reasons, with how many candidates each refused. */
  reasons: Record<string, number>;
}

export interface TuningReport {
  trials: number;
  seconds: number;
  before_seconds: number;
  after_seconds: number;
  kernels: TunedKernel[];
  stages: TuningStage[];
  notes: string[];
}

export interface FullRunReport extends RunReport {
  engine: string;
  processes: number;
  targets: string[];
  notes: string[];
  first_difference: {
    tensor: string;
    op: string;
    line: number | null;
    max_error: number | null;
    tolerance: number;
  } | null;
  next_tokens: { token: string; id: number; probability: number }[] | null;
  timeline: { label: string };
}

export type JobOf<Result> = Omit<Job, "result"> & { result: Result | null };
export type RunJob = JobOf<FullRunReport>;
export type TimingJob = JobOf<{ timings: Timing[] }>;
export type TuningJob = JobOf<TuningReport>;

export type ComparedTotals = Totals & { flops: number };

export interface Comparison {
  placements: { tensor: string; before: string; after: string }[];
  gained: Move[];
  lost: Move[];
  /** What else differs, such as the hardware. */
  notes: string[];
  totals: { before: ComparedTotals; after: ComparedTotals };
}

export const reports = {
  attached: async (): Promise<Attached> => (await send("/devices")).json(),
  kernels: async (request: PlanRequest, signal: AbortSignal) =>
    (await post<{ kernels: Kernel[] }>("/kernels", toWire(request), signal)).kernels,
  compare: (before: PlanRequest, after: PlanRequest, signal: AbortSignal) =>
    post<Comparison>("/compare", { before: toWire(before), after: toWire(after) }, signal),

  startRun: (request: PlanRequest, prompt?: string) =>
    post<RunJob>("/jobs", { kind: "run", request: toWire(request), prompt }),
  startTiming: (request: PlanRequest, kernel: string, schedule?: string) =>
    post<TimingJob>("/jobs", { kind: "time", request: toWire(request), kernel, schedule }),
  startTuning: (request: PlanRequest, trials: number) =>
    post<TuningJob>("/jobs", { kind: "tune", request: toWire(request), trials }),
  job: async <Result>(id: string): Promise<JobOf<Result>> => (await send(`/jobs/${id}`)).json(),
  traceUrl: (id: string) => `${API}/jobs/${id}/trace`,
};
