import { deepEqual, equal } from "node:assert/strict";
import { test } from "node:test";
import { changedWords, difference, foldUnchanged } from "../src/passes/difference";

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
