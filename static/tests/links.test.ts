import { deepEqual, equal, notEqual } from "node:assert/strict";
import { test } from "node:test";
import { parseWithRequests, subjectOf } from "../src/api/wire";
import { readView, writeView } from "../src/state/view";

const throughJson = (value: unknown) => JSON.parse(JSON.stringify(value));

test("a view is read back as it was written", () => {
  const stored = {
    title: "model.onnx",
    tab: "axes",
    open: [["encoder", "layer.0"]],
    selection: { tensor: "x", axis: 1 },
    details: { "axes.row": 3 },
  };
  deepEqual(throughJson(writeView(readView(stored))), stored);
});

test("what a view gets wrong is ignored", () => {
  const read = (stored: unknown) => throughJson(writeView(readView(stored)));
  const plain = { title: "", tab: "graph", details: {} };
  for (const stored of [{}, null, 3, { tab: "from the future", zoom: 3, title: 7, open: "all", selection: [] }]) {
    deepEqual(read(stored), plain);
  }
  deepEqual(read({ open: [1, ["gone"], null], selection: { tensor: "up", tensors: 3, axis: "1" } }), {
    ...plain,
    open: [["gone"]],
    selection: { tensor: "up" },
  });
});

test("mesh axes named by numbers keep their order", () => {
  const text = String.raw`{"request": {"mesh": {"tp": 4, "0": 2}, "program": {"source": "\"a\": 1"}}}`;
  const mesh = [
    ["tp", 4],
    ["0", 2],
  ];
  deepEqual(parseWithRequests(text), { request: { mesh, program: { source: '"a": 1' } } });
});

test("requests are one subject if they differ only in what is ignored or empty", () => {
  const subject = (fields: object) => subjectOf({ program: { example: "mlp" }, ...fields }, ["hardware"]);
  equal(subject({ hardware: "a100", shard: [] }), subject({}));
  notEqual(subject({ shard: [["x", "R"]] }), subject({}));
});
