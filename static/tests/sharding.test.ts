import { deepEqual, equal, ok } from "node:assert/strict";
import { test } from "node:test";
import type { Range } from "../src/api/documents";
import { layOut } from "../src/sharding/layout";
import { defaultAxes, deviceHues, facetsOf, type Side } from "../src/sharding/pieces";

/** Four devices in two rows. `rangesAt` gives a device's range on each axis of the tensor. */
function sideOf(placement: string, rangesAt: (row: number, column: number) => Range[]): Side {
  const devices = [0, 1, 2, 3];
  const axes = ["dp", "tp"].map((name) => ({ name, size: 2 }));
  const shards = devices.map((device) => {
    const ranges = rangesAt(Math.floor(device / 2), device % 2);
    return { device, ranges: ranges.map((range) => [range]), local_shape: ranges.map(([start, stop]) => stop - start) };
  });
  return { title: "", placement, mesh: { name: "mesh[0]", axes, devices }, shards };
}

const half = (index: number, size: number): Range => [(index * size) / 2, ((index + 1) * size) / 2];

test("split axes are drawn first, and a split axis that is not drawn makes facets", () => {
  const side = sideOf("S[0], S[1]", (row, column) => [half(row, 4), half(column, 6), [0, 8]]);
  deepEqual(defaultAxes([4, 6, 8], [side]), [0, 1]);
  deepEqual(
    facetsOf(side, [4, 6, 8], [0, 2]).map(({ bands, pieces }) => [bands, pieces.map(({ devices }) => devices)]),
    [
      [[{ axis: 1, ranges: [[0, 3]] }], [[0], [2]]],
      [[{ axis: 1, ranges: [[3, 6]] }], [[1], [3]]],
    ],
  );
});

test("copies share a hue, and the terms of a sum do not", () => {
  const hues = (placement: string) => [...deviceHues([sideOf(placement, (row) => [half(row, 4)])]).values()];
  deepEqual(hues("S[0], R"), [0, 0, 1, 1]);
  deepEqual(hues("S[0], P"), [0, 1, 2, 3]);
});

test("a picture keeps the tensor's proportions, within its width", () => {
  const side = sideOf("S[0], S[1]", (row, column) => [half(row, 32), half(column, 64)]);
  for (const width of [240, 500, 1200]) {
    for (const sides of [[side], [side, side]]) {
      const layout = layOut(sides, [32, 64], [0, 1], width, 400);
      ok(layout.width <= width + 1e-6);
      for (const { cell } of layout.grids) equal(Math.round((100 * cell.width) / cell.height), 200);
    }
  }
});
