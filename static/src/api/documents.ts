/** The JSON documents of the REST API, as far as the page reads them. */

export type Pairs<Value> = readonly (readonly [string, Value])[];

export interface Program {
  source?: string;
  example?: string;
  upload?: string;
  hub?: string;
}

/** A request with its ordered fields as pairs. Fields that the page does not edit ride along untouched. */
export interface PlanRequest {
  program: Program;
  dims?: Pairs<number>;
  mesh?: Pairs<number>;
  shard?: Pairs<string>;
  hardware?: string | object;
}

export interface Example {
  name: string;
  title: string;
  lesson: string;
  request: PlanRequest;
}

export interface TensorDocument {
  shape: number[];
  dtype: string;
  placement: string;
  mesh: number;
  role: "input" | "weight" | "constant" | "activation";
  op: string;
  operands: string[];
  contraction: boolean;
  scope: string[];
  line: number | null;
  groups: (number | null)[];
  split_on: string[][];
  local_shape: number[];
  bytes: number;
  local_bytes: number;
  annotated: boolean;
}

export interface AxisGroup {
  name: string | null;
  size: number;
  axes: number;
  split_on: string[];
}

export interface Mesh {
  name: string;
  axes: { name: string; size: number }[];
  devices: number[];
}

/** A collective or a transfer: data that moves between devices. */
export interface Move {
  kind: string;
  tensor: string;
  mesh_axes: string[];
  sent_bytes: number;
  seconds: number;
  why: string;
  before: string;
  after: string;
  op: string;
  on: "result" | "operand";
}

export interface Totals {
  sent_bytes: number;
  weight_bytes: number;
  peak_bytes: number;
  seconds: number;
}

export interface Diagnostic {
  severity: "note" | "warning";
  message: string;
  tensor: string | null;
  line: number | null;
}

export interface Suggestion {
  message: string;
  shard: Pairs<string>;
}

export interface PlanDocument {
  outputs: string[];
  order: string[];
  tensors: Record<string, TensorDocument>;
  groups: AxisGroup[];
  meshes: Mesh[];
  dims: Record<string, number>;
  source: string | null;
  rules: { pattern: string; placement: string; matches: number }[];
  collectives: Move[];
  transfers: Move[];
  totals: Totals;
  hardware: { name: string; memory_bytes: number };
  diagnostics: Diagnostic[];
  suggestions: Suggestion[];
}

export type Range = [start: number, stop: number];

export interface Shard {
  device: number;
  ranges: Range[][];
  local_shape: number[];
}

export interface AxisExplanation {
  axis: number;
  why: string;
  route: { tensor: string; axis: number; edge: string }[];
  edges: { tensor: string; axis: number; kind: string; op: string }[];
  stops: { op: string; reason: string }[];
}

export interface Explanation {
  tensor: string;
  shards: Shard[];
  axes: AxisExplanation[];
}

export interface Pass {
  name: string;
  script: string;
}

export interface RunOutput {
  name: string;
  shape: number[];
  dtype: string;
  matches: boolean;
  max_error: number | null;
  tolerance: number;
  all_finite: boolean;
  preview: string[];
}

export interface RunReport {
  matches: boolean;
  max_error: number | null;
  devices: number;
  threads: number;
  kernels: number;
  compile_seconds: number;
  run_seconds: number;
  generated_inputs: string[];
  outputs: RunOutput[];
}

export interface Job {
  id: string;
  state: "queued" | "running" | "done" | "failed" | "cancelled";
  progress: number;
  stage: string | null;
  result: RunReport | null;
  error: string | null;
}
