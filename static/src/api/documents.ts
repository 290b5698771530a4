/** The request and the plan, as far as the page reads them. */

export type Pairs<Value> = readonly (readonly [string, Value])[];

export interface Program {
  source?: string;
  example?: string;
  upload?: string;
  hub?: string;
  config?: Record<string, unknown>;
}

/** A request with its ordered fields as pairs. Fields that the page does not edit ride along untouched. */
export interface PlanRequest {
  program: Program;
  dims?: Pairs<number>;
  mesh?: Pairs<number>;
  shard?: Pairs<string>;
  devices?: Pairs<string>;
  /** Op kind, to target key, to implementation. */
  strategies?: Record<string, Record<string, string>>;
  hardware?: string | object;
  dtype?: string;
  engine?: string;
  loader?: string;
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
  layer: string[];
  family: string;
  line: number | null;
  groups: (number | null)[];
  split_on: string[][];
  local_shape: number[];
  bytes: number;
  local_bytes: number;
  /** Whether some devices hold less than `local_shape` and `local_bytes`, which are those of the largest shard. */
  uneven: boolean;
  annotated: boolean;
  /** The target, such as `llvm` or `cuda:0`. */
  device: string;
  /** Whether the user asked for that target. Otherwise the op followed its neighbours. */
  device_rule: boolean;
  /** Shared by neighbouring ops on one target. */
  region: number;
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
  /** What the terms in `before` are combined into: "sum", "maximum" and so on. */
  partial: string | null;
  op: string;
  on: "result" | "operand";
  /** Only a transfer has these. */
  from_mesh?: number;
  to_mesh?: number;
  from_device?: string;
  to_device?: string;
}

export interface Load {
  tensor: string;
  device: string;
  calls: string[];
  read_bytes: number;
  sent_bytes: number;
}

/** Replaces the request's mesh and rules. */
export interface Preset {
  name: string;
  title: string;
  lesson: string;
  mesh: Pairs<number>;
  shard: Pairs<string>;
}

/** A Hugging Face model. */
export interface Model {
  type: string;
  layers: number;
  parameters: number;
  has_weights: boolean;
  takes_prompt: boolean;
  presets: Preset[];
  /** A small model of the same build. It replaces the request's program and dimensions. */
  shrunken: { program: Program; dims: Record<string, number>; message: string };
}

export interface Totals {
  sent_bytes: number;
  weight_bytes: number;
  peak_bytes: number;
  flops: number;
  repeated_flops: number;
  seconds: number;
}

interface Diagnostic {
  severity: "note" | "warning";
  message: string;
  tensor: string | null;
  line: number | null;
}

interface Suggestion {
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
  device_rules: { pattern: string; target: string; matches: number }[];
  targets: string[];
  model: Model | null;
  loads: Load[];
  collectives: Move[];
  transfers: Move[];
  totals: Totals;
  /** Ops of unknown cost. With any, times and FLOPs are lower bounds. */
  unpriced: string[];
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

export interface Holdings {
  placement: string;
  shards: Shard[];
}

interface Exchange {
  kind: string;
  op: string;
  before: Holdings;
  after: Holdings;
}

export interface Explanation {
  tensor: string;
  shards: Shard[];
  axes: AxisExplanation[];
  exchanges: Exchange[];
}

export interface Pass {
  name: string;
  script: string;
}
