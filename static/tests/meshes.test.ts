import { deepEqual, equal } from "node:assert/strict";
import { test } from "node:test";
import { fittingCounts, followAxes, originsOf } from "../src/plan/meshAxes";
import { ownMesh, rewritePlacements } from "../src/plan/written";

const PIPELINE = `@I.ir_module
class Module:
    I.module_attrs({"mesh_axes": [["dp", "tp"], ["dp", "tp"]]})
    I.module_global_infos({"mesh": [R.device_mesh((2, 4), I.Range(0, 8)), R.device_mesh((2, 2), I.Range(8, 12))]})

    @R.function
    def main(
        w: R.DTensor((8, 8), "float32", "mesh[0]", "?, S[1]"),  # not "S[0], S[1]"
        v: R.DTensor((8, 8), "float32", "mesh[1]", "R, S[1]"),
    ):
        h = R.dist.annotate_sharding(R.matmul(w, w), device_mesh="mesh[0]", placement='S[0], R')
        return R.matmul(h, v)
`;

const meshOf = (sizes: Record<string, number>) => Object.entries(sizes);

for (const [after, expected, why] of [
  [{ tp: 4, pp: 2 }, "S[1], ?", "follow their names"],
  [{ tp: 4, dp: 2 }, "S[1], S[0]", "swap with their names"],
  [{ data: 2, tp: 8 }, "S[0], S[1]", "stay when an axis is renamed in its place"],
  [{ model: 4 }, "S[1]", "go by size when no name is left"],
  [{ a: 3, b: 5, c: 7 }, "S[0], S[1], ?", "go in order when no name or size is left"],
] as const) {
  test(`entries ${why}`, () => {
    equal(followAxes(["S[0]", "S[1]"], originsOf(meshOf({ dp: 2, tp: 4 }), meshOf(after))).join(", "), expected);
  });
}

test("a script's own mesh is its first, or one device", () => {
  deepEqual(ownMesh(PIPELINE), meshOf({ dp: 2, tp: 4 }));
  deepEqual(ownMesh("R.device_mesh((3,), I.Range(0, 3))"), [["m0", 3]]);
  deepEqual(ownMesh("def main(): ..."), [["device", 1]]);
});

test("only the placements on the first mesh are rewritten, and no comment", () => {
  equal(
    rewritePlacements(PIPELINE, (placement) => `<${placement}>`),
    PIPELINE.replace("?, S[1]", "<?, S[1]>").replace("S[0], R", "<S[0], R>"),
  );
});

test("the counts of devices on offer divide the axis", () => {
  deepEqual([9, 64, 1536, 14, 50257, 1].map(fittingCounts), [[3, 9], [2, 4, 8], [2, 3, 4, 6, 8], [2, 7, 14], [29], []]);
});
