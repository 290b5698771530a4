import { deepEqual, equal } from "node:assert/strict";
import { test } from "node:test";
import { changedWords, difference, foldUnchanged } from "../src/passes/difference";
import { ownersOf, tensorFinder } from "../src/passes/owners";

const lines = (count: number, type: string) => Array.from({ length: count }, (_, index) => `v${index}: ${type} = f()`);

test("a pass that changes thousands of lines is aligned by their names", () => {
  const rows = difference(lines(2500, "Tensor"), lines(2500, "DTensor"));
  equal(rows.filter(({ partner }) => partner).length, 5000);
  const last = rows.at(-1);
  deepEqual([last?.number, last?.partner], [2500, "v2499: Tensor = f()"]);
  deepEqual(last && changedWords(last).map(({ from, to }) => last.text.slice(from, to)), ["DTensor"]);
});

test("lines far from any change are folded", () => {
  const before = lines(9, "Tensor");
  const rows = foldUnchanged(difference(before, before.toSpliced(7, 1, "w = g()")));
  deepEqual(
    rows.map(({ kind }) => kind),
    ["fold", "same", "same", "removed", "added", "same"],
  );
  equal(rows[0]?.text, "⋯ 5 unchanged lines");
});

test("comments are no change, and lines keep their numbers", () => {
  const rows = difference(['a = f("#")  # R', "b = g(a)"], ["# A heading.", 'a = f("#")', "b = h(a)  # sent"]);
  deepEqual(
    rows.map(({ kind, text, number, formerNumber }) => [kind, text, number ?? formerNumber]),
    [
      ["same", 'a = f("#")', 2],
      ["removed", "b = g(a)", 2],
      ["added", "b = h(a)", 3],
    ],
  );
});

test("each line leads to its tensor, and a loop nest to its caller's", () => {
  const script = {
    "class Module:": undefined,
    "    @T.prim_func": "net.0.sum",
    "    def nest(x: T.Buffer):": "net.0.sum",
    "        x = 1": "net.0.sum",
    "    @R.function": undefined,
    "    def main(": undefined,
    "        t12: R.Tensor((4,)),": "12",
    "        net_0_sum_partial = R.call_tir(cls.nest, (t12,))": "net.0.sum",
    "        net_0_sum_1: R.Tensor((4,)) = f(net_0_sum_partial)": "net.0.sum_1",
    "        return (net_0_sum_1, t12)": "net.0.sum_1",
  };
  deepEqual(
    ownersOf(Object.keys(script), tensorFinder(["12", "x", "net.0.sum", "net.0.sum_1"])),
    Object.values(script),
  );
});
