/** What jobs and listings report, as far as the page reads it. */

import type { Move, Pairs, Totals } from "./documents";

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
  /** The implementation that the request's `strategies` put before its winner. */
  overridden_by?: string | null;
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

export interface RunOutput {
  name: string;
  shape: number[];
  dtype: string;
  matches: boolean;
  max_error: number | null;
  tolerance: number;
  /** How far it is from the reference end to end, where `max_error` is that of its own step. */
  drift: number | null;
  all_finite: boolean;
  preview: string[];
}

export interface RunReport {
  matches: boolean;
  max_error: number | null;
  comparison: "outputs" | "steps";
  devices: number;
  threads: number;
  kernels: number;
  compile_seconds: number;
  run_seconds: number;
  generated_inputs: string[];
  outputs: RunOutput[];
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

/** A plan that a search found. It replaces the request's mesh and rules. */
export interface FoundPlan {
  mesh: Pairs<number>;
  shard: Pairs<string>;
  seconds: number;
  peak_bytes: number;
  sent_bytes: number;
  fits: boolean;
}

export interface SearchReport {
  seconds: number;
  memory_limit: number;
  points: FoundPlan[];
  best: number | null;
  stopped_on_time: boolean;
  /** Ops of unknown cost. With any, each time is a lower bound. */
  unpriced: string[];
  refusal: string | null;
  least_memory_bytes: number | null;
  /** They give the gap of a search that stopped on time. */
  notes: string[];
}

export type JobKind = "run" | "time" | "tune" | "search";

export interface Job<Result = unknown> {
  id: string;
  state: "queued" | "running" | "done" | "failed" | "cancelled";
  progress: number;
  stage: string | null;
  result: Result | null;
  error: string | null;
}

export type RunJob = Job<RunReport>;
export type Timings = { timings: Timing[] };
export type TimingJob = Job<Timings>;
export type TuningJob = Job<TuningReport>;

export interface ExportPreview {
  filename: string;
  /** Null for a file that is not text. */
  text: string | null;
  notes: string[];
}

type ComparedTotals = Totals & { flops: number };

export interface Comparison {
  placements: { tensor: string; before: string; after: string }[];
  gained: Move[];
  lost: Move[];
  /** What else differs, such as the hardware. */
  notes: string[];
  totals: { before: ComparedTotals; after: ComparedTotals };
}
