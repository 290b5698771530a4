import { deepEqual, equal } from "node:assert/strict";
import { test } from "node:test";
import { inPageWords } from "../src/api/wording";
import { isRevisionOf } from "../src/plan/written";

const SCRIPT = 'def main(x: R.Tensor(("rows", 4)), w: R.Tensor((4, 4))):\n    y = R.matmul(x, w)\n    return y\n';

test("a revision keeps most names, and all that rules and sizes name", () => {
  const request = { program: { source: SCRIPT }, dims: [["rows", 2]], shard: [["w*", "S[0]"]] } as const;
  const others = [SCRIPT.replace(/\by\b/g, "z"), SCRIPT.replace(/\bw\b/g, "v"), SCRIPT.replace("rows", "n")];
  deepEqual(
    others.map((text) => isRevisionOf(request, text)),
    [true, false, false],
  );
  equal(isRevisionOf({ program: { source: SCRIPT } }, "def main(x):\n    return x"), false);
});

const REFUSALS = {
  "`token_seconds`: Input should be less than or equal to 1000000000.":
    "The time for each token can be at most 1,000,000,000 seconds.",
  "`dims` maps names to positive whole numbers. Got '1': Input should be less than or equal to 1099511627776.":
    "A batch or a sequence can be at most 1,099,511,627,776.",
  "This program has several meshes. Search it on those, without `devices`.":
    "This program has several meshes. Choose This mesh to search it on those.",
  "`tp` is no field of a job.": "`tp` is no field of a job.",
};

test("a refusal names a form's field, and not the API's", () => {
  deepEqual(Object.keys(REFUSALS).map(inPageWords), Object.values(REFUSALS));
});
