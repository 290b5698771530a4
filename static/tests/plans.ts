/** Small plan documents, written as the server would write them. */

import type { Move, PlanDocument, TensorDocument } from "../src/api/documents";
import { indexPlan, type Plan } from "../src/plan/plan";
import type { Tensor } from "../src/plan/tensor";

export type Tensors = Record<string, Partial<TensorDocument>>;

const TENSOR: TensorDocument = {
  shape: [4, 4],
  dtype: "float32",
  role: "activation",
  phase: "forward",
  op: "nn.relu",
  operands: [],
  inside: null,
  contraction: false,
  scope: [],
  layer: [],
  family: "",
  line: null,
  mesh: 0,
  placement: "R",
  annotated: false,
  groups: [null, null],
  split_on: [[], []],
  bytes: 64,
  local_shape: [4, 4],
  local_bytes: 64,
  uneven: false,
  device: "llvm",
  device_rule: false,
  region: 0,
};

export const INPUT = { role: "input", op: "input" } as const;
export const WEIGHT = { role: "weight", op: "weight" } as const;

/** The fields of a matrix that is split over `tp`. */
export const splitOn = (axis: number) => ({
  placement: `S[${axis}]`,
  split_on: [0, 1].map((other) => (other === axis ? ["tp"] : [])),
});

export const allReduce = (op: string): Move => ({
  kind: "all_reduce",
  tensor: op,
  op,
  on: "result",
  phase: "forward",
  repeats: 1,
  mesh: 0,
  mesh_axes: ["tp"],
  before: "P",
  after: "R",
  partial: "sum",
  sent_bytes: 3072,
  seconds: 1e-6,
  why: "",
});

/** It has only the fields that the page's logic reads. The last tensor is the output. */
export function documentOf(tensors: Tensors, fields: Partial<PlanDocument> = {}): PlanDocument {
  const order = Object.keys(tensors);
  const entries = order.map((name) => [name, { ...TENSOR, family: name, ...tensors[name] }]);
  const document: Partial<PlanDocument> = {
    order,
    outputs: order.slice(-1),
    tensors: Object.fromEntries(entries),
    groups: [],
    rules: [],
    meshes: [{ name: "mesh[0]", axes: [{ name: "tp", size: 4 }], devices: [0, 1, 2, 3] }],
    collectives: [],
    transfers: [],
    ...fields,
  };
  return document as PlanDocument;
}

export const planOf = (tensors: Tensors, fields?: Partial<PlanDocument>) => indexPlan(documentOf(tensors, fields));

export function tensorOf(plan: Plan, name: string): Tensor {
  const tensor = plan.tensors.get(name);
  if (!tensor) throw new Error(`The plan has no ${name}.`);
  return tensor;
}

/** Two layers with the hidden axis split. */
export const MLP = documentOf(
  {
    x: { ...INPUT, shape: [16, 32], groups: [0, 1] },
    w_up: { ...WEIGHT, ...splitOn(1), shape: [32, 64], groups: [1, 2] },
    w_down: { ...WEIGHT, ...splitOn(0), shape: [64, 32], groups: [2, 3] },
    up: { op: "matmul", operands: ["x", "w_up"], ...splitOn(1), shape: [16, 64], groups: [0, 2] },
    act: { operands: ["up"], ...splitOn(1), shape: [16, 64], groups: [0, 2] },
    down: { op: "matmul", operands: ["act", "w_down"], shape: [16, 32], groups: [0, 3] },
  },
  {
    collectives: [allReduce("down")],
    groups: [16, 32, 64, 32].map((size) => ({ name: null, size, axes: 2, split_on: [] })),
  },
);

/** Equal layers of two linear modules, named as BERT's are. `changes` replaces some of the tensors' fields. */
export function layered(count: number, changes: Tensors = {}): Tensors {
  const tensors: Tensors = { x: INPUT };
  let last = "x";
  for (let index = 0; index < count; index++) {
    const layer = [`layer.${index}`];
    for (const module of ["attention.output", "output"]) {
      const add = (ending: string, fields: Partial<TensorDocument>) => {
        const name = `${layer}.${module}.${ending}`;
        const scope = [...layer, ...module.split(".")];
        tensors[name] = { ...fields, layer, scope, family: `layer.*.${module}.${ending}`, ...changes[name] };
        return name;
      };
      const product = add("product", { op: "matmul", operands: [last, add("weight", WEIGHT)] });
      last = add("act", { operands: [product] });
    }
  }
  return { ...tensors, y: { operands: [last] } };
}

/** Ops with no scopes, each reading the one before. */
export const chain = (length: number): Tensors =>
  Object.fromEntries(
    Array.from({ length }, (_, index) => [`v${index}`, index ? { operands: [`v${index - 1}`] } : INPUT]),
  );
