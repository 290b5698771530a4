import { deepEqual, equal } from "node:assert/strict";
import { test } from "node:test";
import "./browser";
import { type OpsRow, patternsFor, programRows } from "../src/devices/rows";
import { foldMoves } from "../src/plan/families";
import type { Plan } from "../src/plan/plan";
import { isScope } from "../src/plan/tensor";
import { allReduce, layered, planOf, splitOn } from "./plans";

const stacksOf = ({ root }: Plan) => root.children.filter(isScope).map(({ stack }) => stack?.length ?? 1);
const deviceRows = (plan: Plan) => programRows(plan, new Map()).filter((row): row is OpsRow => "ops" in row);

test("equal layers stack, and open together", () => {
  const plan = planOf(layered(3));
  deepEqual(stacksOf(plan), [3, 3, 3]);
  equal(new Set(plan.root.children.filter(isScope).map(({ key }) => key)).size, 1);
});

test("a layer stands apart if a weight, an op, a wire or a collective differs", () => {
  for (const plan of [
    planOf(layered(4, { "layer.1.output.weight": splitOn(0) })),
    planOf(layered(4, { "layer.1.output.act": { op: "nn.gelu" } })),
    planOf(layered(4, { "layer.1.output.act": { operands: ["layer.1.attention.output.act"] } })),
    planOf(layered(4), { collectives: [allReduce("layer.1.output.product")] }),
  ]) {
    deepEqual(stacksOf(plan), [1, 1, 2, 2]);
  }
});

test("the Devices view tells layers apart only by the targets that were asked for", () => {
  const folds = (fields: object) =>
    deviceRows(planOf(layered(3, { "layer.2.output.act": fields }))).flatMap(({ fold }) => fold?.layers ?? []);
  deepEqual(folds({ device: "cuda:0", ...splitOn(0) }), [3]);
  deepEqual(folds({ device: "cuda:0", device_rule: true }), [2]);
});

test("a target's rule for equal layers is a glob only if that catches nothing else", () => {
  const plan = planOf(layered(2));
  const patterns = deviceRows(plan).map((row) => patternsFor(plan, row));
  // `layer.*.output` would also match `layer.0.attention.output`.
  deepEqual(patterns, [["*"], ["layer.*"], ["layer.*.attention"], ["layer.0.output", "layer.1.output"], ["y"]]);
});

test("a collective of every layer is listed once, and one that differs on its own", () => {
  const moves = [0, 1, 2].map((layer) => ({
    ...allReduce(`layer.${layer}.output.product`),
    sent_bytes: layer === 1 ? 1 : 2,
  }));
  deepEqual(
    foldMoves(planOf(layered(3)), moves).map(({ name, members }) => [name, members.length]),
    [
      ["layer.*.output.product", 2],
      ["layer.1.output.product", 1],
    ],
  );
});
