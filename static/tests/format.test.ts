import { deepEqual, equal } from "node:assert/strict";
import { test } from "node:test";
import * as format from "../src/format";
import { fitted } from "../src/pictures/measures";
import { allReduce } from "./plans";

test("amounts have three figures, in the largest unit that they reach", () => {
  deepEqual([0, 1023, 1536, 150.4 * 2 ** 20].map(format.formatBytes), ["0 B", "1023 B", "1.5 KiB", "150 MiB"]);
  deepEqual([2.5e-7, 0.0123456, 4000].map(format.formatSeconds), ["250 ns", "12.3 ms", "4000 s"]);
  equal(format.formatCapacity(80e9), "80 GB");
  equal(format.formatAmount(70.55e9), "70.5B");
  equal(format.formatFlops(2e12), "2 TFLOP");
});

test("a size is read only with its unit", () => {
  deepEqual(["80 GB", "1gib", " .5 k ", "12 B"].map(format.parseBytes), [80e9, 2 ** 30, 500, 12]);
  deepEqual(["80", "", "0 GB", "-1 GB", "lots"].map(format.parseBytes), [null, null, null, null, null]);
});

test("a change is a share, a multiple, or an amount where it began at zero", () => {
  const change = (before: number, after: number) => format.formatChange(before, after, format.formatBytes);
  deepEqual(
    [change(3, 3), change(3, 2), change(2, 3), change(2, 5), change(2, 0), change(0, 2048), change(1e6, 1e6 + 1)],
    ["same", "−33.3%", "+50%", "2.5×", "−100%", "+2 KiB", "+<0.1%"],
  );
  equal(format.formatChange(1, 0, String), "−1");
});

test("runs of three or more numbers are shortened", () => {
  equal(format.formatRuns([0, 1, 2, 3, 5, 6, 8]), "0–3, 5, 6, 8");
  equal(format.formatDevices([2]), "device 2");
});

test("moves are named by kind while there are few kinds", () => {
  const reduce = allReduce("y");
  const transfer = { ...reduce, kind: "transfer", from_device: "llvm", to_device: "cuda:0" };
  deepEqual([reduce, transfer].map(format.moveTitle), ["all-reduce over tp", "transfer llvm → cuda:0"]);
  equal(format.countMoves([reduce, reduce]), "2 all-reduces");
  equal(format.countMoves([reduce, transfer]), "2 exchanges");
  equal(format.countMoves([reduce, transfer], 2), "1 all-reduce, 1 transfer");
});

test("a name loses what its scope shows, and its start if it is too long", () => {
  equal(format.relativeName("model.layer.0.mlp.weight", ["model", "layer.0", "attention"]), "mlp.weight");
  equal(format.relativeName("model.", ["model"]), "model.");
  equal(fitted("layer.0.🙂🙂", 4, 1), "….🙂🙂");
});
