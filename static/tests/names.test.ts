import { deepEqual, equal } from "node:assert/strict";
import { test } from "node:test";
import { everyLayerPatterns, globMatches, twinsOf } from "../src/plan/patterns";
import { indexPlan } from "../src/plan/plan";
import { findTensors } from "../src/search/query";
import { layered, MLP, planOf, tensorOf } from "./plans";

test("in a glob only * is special, and it matches dots", () => {
  const matching = ["*", "*.weight", "layer.*.w*t", "layer.0.q[0].weight"];
  const others = ["weight", "*.bias", "layer.?.*", "layer.0.q0.weight", "layer*weight*weight"];
  deepEqual(
    [...matching, ...others].filter((glob) => globMatches(glob, "layer.0.q[0].weight")),
    matching,
  );
  equal(globMatches("ab*ba", "aba"), false);
  equal(globMatches(`${"*a".repeat(50)}*b*`, "a".repeat(5000)), false);
});

test("a rule for every layer is the shortest glob that catches nothing else, or a list", () => {
  const plan = planOf(layered(2));
  const patterns = (name: string) => everyLayerPatterns(plan, tensorOf(plan, name));
  deepEqual(patterns("layer.1.attention.output.weight"), ["*.attention.output.weight"]);
  deepEqual(patterns("layer.1.output.weight"), ["layer.0.output.weight", "layer.1.output.weight"]);
  deepEqual(patterns("x"), ["x"]);
});

test("a weight of another shape is no twin", () => {
  const plan = planOf(layered(3, { "layer.1.output.weight": { shape: [4, 8] } }));
  const twins = (name: string) => twinsOf(plan, tensorOf(plan, name)).map((twin) => twin.name);
  deepEqual(twins("layer.0.output.weight"), ["layer.0.output.weight", "layer.2.output.weight"]);
  deepEqual(twins("layer.1.output.weight"), ["layer.1.output.weight"]);
});

const QUERIES = {
  W_: ["w_up", "w_down"],
  "*own": ["w_down", "down"],
  up: ["up", "w_up"],
  "op:matmul": ["up", "down"],
  relu: ["act"],
  "[16, 64]": ["up", "act"],
  "(*, 32)": ["x", "w_down", "down"],
  "[32": ["w_up"],
  "64x32": ["w_down"],
  "64 weight": ["w_up", "w_down"],
  "S[0]": ["w_down"],
  R: ["x", "down"],
  P: ["down"],
  "split matmul": ["up"],
  "all-reduce": ["down"],
  allreduce: ["down"],
  "all reduce": ["down"],
  "_d*": ["w_down"],
  "w*": ["w_up", "w_down"],
  wup: ["w_up"],
  "-": [],
  "relu [16, 32]": [],
  "(.+ \\": [],
};

for (const [query, names] of Object.entries(QUERIES)) {
  test(`the search finds ${query}`, () => {
    deepEqual(
      findTensors(indexPlan(MLP), query).map(({ name }) => name),
      names,
    );
  });
}
