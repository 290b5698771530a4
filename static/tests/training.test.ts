import assert from "node:assert/strict";
import { test } from "node:test";
import type { PlanDocument, TensorDocument } from "../src/api/documents";
import type { RunOutput } from "../src/api/reports";
import { listRows } from "../src/axes/metro";
import { formatSent } from "../src/format";
import { buildDiagram } from "../src/graph/diagram";
import { formatDegrees, plainDegrees, withoutTraining } from "../src/plan/degrees";
import { gradientOf, sourceOf, stateOf } from "../src/plan/gradients";
import { isTrainingRule, ruledBy } from "../src/plan/patterns";
import { inPhase } from "../src/plan/plan";
import { plainWorkload, workloadWords } from "../src/plan/workload";
import { foldGradients } from "../src/run/errors";
import { allReduce, INPUT, layered, planOf, tensorOf, WEIGHT } from "./plans";

function derived(kind: "gradient" | "update", of: string, fields: Partial<TensorDocument>, replaces?: string) {
  const phase = kind === "update" ? "update" : "backward";
  return { ...fields, phase, origin: { kind, of, op: null, replaces: replaces ?? null } } as const;
}

const STATE = { role: "state", op: "state" } as const;
const STEP = planOf(
  {
    x: INPUT,
    w: WEIGHT,
    y: { op: "matmul", operands: ["x", "w"] },
    "y.grad": derived("gradient", "y", { operands: ["y"] }),
    "w.grad_term": derived("gradient", "w", { operands: ["x", "y.grad"] }),
    "w.grad_buffer": derived("gradient", "w", STATE),
    "w.grad_sum": derived("gradient", "w", { operands: ["w.grad_term"] }, "w.grad_buffer"),
    "w.grad": derived("update", "w", { operands: ["w.grad_sum"] }),
    "w.exp_avg": derived("update", "w.grad", STATE),
    "w.updated": derived("update", "w", { operands: ["w", "w.exp_avg", "w.grad"] }, "w"),
  },
  { training: { gradients: { w: "w.grad" } } as Partial<PlanDocument["training"]> as PlanDocument["training"] },
);

test("a phase draws its own ops, and names what earlier ones saved without a wire", () => {
  const { boxes, edges } = buildDiagram(inPhase(STEP, "backward"), new Set(), []);
  const rows = boxes.map((box) => (box.kind === "op" ? box.rows.slice(0, -1).map(({ label }) => label) : []));
  assert.deepEqual(rows, [["↳ y"], ["↳ x"], ["w.grad_buffer"]]);
  assert.deepEqual(
    edges.map(({ tensor }) => tensor.name),
    ["y.grad", "w.grad_term"],
  );
  const listed = listRows(inPhase(STEP, "update"), () => false, []).map(({ label }) => label);
  assert.deepEqual(listed, ["w.grad", "w", "w.exp_avg", "w.updated"]);
});

test("a tensor leads to its whole gradient and its state, and those lead back", () => {
  const [weight, state] = [tensorOf(STEP, "w"), tensorOf(STEP, "w.exp_avg")];
  assert.equal(gradientOf(STEP, weight)?.name, "w.grad");
  assert.equal(gradientOf(STEP, tensorOf(STEP, "y"))?.name, "y.grad");
  assert.equal(gradientOf(STEP, tensorOf(STEP, "x")), undefined);
  assert.deepEqual(stateOf(STEP, weight), [state]);
  assert.equal(sourceOf(STEP, state), weight);
});

test("a rule reaches gradients only if it matches nothing in the forward pass", () => {
  assert.deepEqual([...ruledBy(STEP, "w*")], ["w"]);
  assert.deepEqual([...ruledBy(STEP, "*.grad")], ["y.grad", "w.grad"]);
  assert.deepEqual(
    ["w*", "*.grad", "nothing"].map((pattern) => isTrainingRule(STEP, pattern)),
    [false, true, false],
  );
});

test("settings with no effect leave the request", () => {
  assert.equal(plainWorkload("forward"), undefined);
  assert.deepEqual(plainWorkload({ kind: "train", microbatches: 1, optimizer: "none", learning_rate: 1, lora: null }), {
    kind: "train",
    optimizer: "none",
  });
  const workload = { kind: "train" as const, microbatches: 4, lora: { rank: 8, targets: ["q_proj", "v_proj"] } };
  assert.deepEqual(workloadWords({ workload }), ["train", "microbatches=4", "lora=8", "targets=q_proj+v_proj"]);
  const options = { zero: 2, schedule: "interleaved", chunks: 3 } as const;
  assert.deepEqual(plainDegrees({ fsdp: 2, ...options }), { fsdp: 2 });
  assert.equal(formatDegrees({ pp: 2, cp: 2, ...options }), "pp=2, cp=2, zero=2, schedule=interleaved, chunks=3");
  assert.deepEqual(withoutTraining({ pp: 2, dp: 2, ...options }), { pp: 2, dp: 2 });
});

test("a repeated collective shows the size of one repeat", () => {
  assert.equal(formatSent({ ...allReduce("y"), repeats: 3 }), "3 × 1 KiB");
});

test("gradients rank by their share of their own tolerance, and a wrong one is not folded with right ones", () => {
  const output = (layer: number, module: string, max_error: number | null, tolerance: number) =>
    ({
      name: `layer.${layer}.${module}.weight`,
      max_error,
      tolerance,
      matches: max_error !== null && max_error <= tolerance,
    }) as RunOutput;
  const outputs = [
    output(0, "attention.output", 5, 100),
    output(0, "output", 0, 0),
    output(1, "output", 1, 2),
    output(2, "output", null, 2),
  ];
  assert.deepEqual(
    foldGradients(planOf(layered(3)), outputs).map(({ name, first }) => [name, first.max_error]),
    [
      ["layer.2.output.weight", null],
      ["layer.*.output.weight", 1],
      ["layer.0.attention.output.weight", 5],
    ],
  );
});
