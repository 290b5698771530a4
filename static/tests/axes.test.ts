import { deepEqual, equal, notEqual } from "node:assert/strict";
import { test } from "node:test";
import { buildMetro, isFoldable, listRows } from "../src/axes/metro";
import { indexPlan } from "../src/plan/plan";
import { layered, MLP, planOf, tensorOf } from "./plans";

test("weights stand above their readers, and a split line ends where it is summed", () => {
  const plan = indexPlan(MLP);
  const { rows, lanes } = buildMetro(plan, listRows(plan, isFoldable, []));
  deepEqual(
    rows.map(({ kind, label }) => (kind === "move" ? kind : label)),
    ["x", "w_up", "up", "act", "w_down", "down", "move"],
  );
  const hidden = lanes.flatMap(({ lines }) => lines).find(({ group }) => group === 2);
  deepEqual([hidden?.stations.map(({ row }) => row), hidden?.sums], [[1, 2, 3, 4], [5]]);
  // The model axis of the input ends at the first weight, which frees its lane for that of the output.
  deepEqual(
    lanes.map(({ lines }) => lines.map(({ group }) => group)),
    [[0], [1, 3], [2]],
  );
});

test("groups that meet at an op differ in hue", () => {
  const { hues } = indexPlan(MLP);
  equal(new Set(hues.slice(0, 3)).size, 3);
  notEqual(hues[3], hues[2]);
});

test("equal layers fold on both sides of the preferred one", () => {
  const plan = planOf(layered(6));
  const rows = listRows(plan, isFoldable, tensorOf(plan, "layer.3.output.act").scopes);
  deepEqual(
    rows.flatMap(({ kind, label }) => (kind === "tensor" ? [] : label)),
    ["layer.0 … 2", "layer.3.attention", "layer.3.output", "layer.4 … 5", "top level"],
  );
});
