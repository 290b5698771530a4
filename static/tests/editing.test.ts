import { deepEqual, equal, match } from "node:assert/strict";
import { test } from "node:test";
import "./browser";
import type { PlanDocument, PlanRequest } from "../src/api/documents";
import { addRules, rules, rulesWith } from "../src/state/editing";
import { setDegrees, setMesh } from "../src/state/mesh";
import { editRemark, editRequest, edits, plan, redo, request, settledPlan, undo } from "../src/state/store";
import { documentOf, layered, MLP, tensorOf } from "./plans";

const pairs = Object.entries;

/** Open a request on a server that answers everything with `document`. */
async function open(document: PlanDocument, fields: Partial<PlanRequest>) {
  globalThis.fetch = async () => Response.json(document);
  edits.value = { done: [], undone: [] };
  request.value = { program: { source: "" }, ...fields };
  const planned = await settledPlan();
  if (!planned) throw new Error("The request was not planned.");
  return planned;
}

test("each edit is one step to undo, but a burst of typing is one and no change is none", async () => {
  await open(MLP, {});
  addRules([["x", "R"]]);
  addRules([["x", "R"]]);
  for (const source of ["a", "ab", "abc"]) editRequest({ program: { source } }, { isTyping: true });
  equal(edits.value.done.length, 2);
  undo();
  deepEqual(request.value, { program: { source: "" }, shard: [["x", "R"]] });
  redo();
  equal(request.value?.program.source, "abc");
  undo();
  addRules([["x", "S[0]"]]);
  deepEqual([rules.value, edits.value.undone], [[["x", "S[0]"]], []]);
});

test("a late reply does not replace a newer one", async () => {
  await open(MLP, {});
  const held: ((reply: Response) => void)[] = [];
  globalThis.fetch = () => new Promise((resolve) => held.push(resolve));
  addRules([["x", "R"]]);
  addRules([["x", "S[0]"]]);
  held[1]?.(Response.json(documentOf({ newer: {} })));
  await settledPlan();
  held[0]?.(Response.json(documentOf({ older: {} })));
  await new Promise((resolve) => setTimeout(resolve, 20));
  deepEqual([held.length, plan.value?.order], [2, ["newer"]]);
});

test("rules follow their mesh axes, and a remark says what became of the splits", async () => {
  await open(MLP, { mesh: pairs({ dp: 2, tp: 4 }), shard: pairs({ x: "S[0], R", w_up: "R, S[1]" }) });
  for (const [mesh, shard, remark] of [
    [{ tp: 4, pp: 2 }, { x: "R, ?", w_up: "S[1], ?" }, "The splits over `dp` went with it."],
    [{ tp: 2 }, { x: "R", w_up: "S[1]" }, ""],
    [{ fsdp: 8 }, { x: "R", w_up: "S[1]" }, "What was split over `tp` is now split over `fsdp`."],
    [{ dp: 2, tp: 4 }, { x: "R, ?", w_up: "S[1], ?" }, "What was split over `fsdp` is now split over `dp`."],
  ] as const) {
    await setMesh(pairs(mesh));
    deepEqual([rules.value, editRemark.value], [pairs(shard), remark]);
  }
});

test("a choice changes one mesh axis, and a layer with a rule of its own keeps its other entries", async () => {
  const [every, own] = ["*.attention.output.weight", "layer.1.attention.output.weight"];
  const shard = pairs({ [every]: "?, s[-2]", [own]: "S[1], S[0]" });
  const planned = await open(documentOf(layered(3)), { mesh: pairs({ dp: 2, tp: 2 }), shard });
  const choose = (name: string, inEveryLayer: boolean) =>
    rulesWith(planned, tensorOf(planned, name), { entry: "R", meshAxis: inEveryLayer ? 1 : 0, inEveryLayer });
  deepEqual(choose(own, true), pairs({ [every]: "?, R", [own]: "S[1], R" }));
  deepEqual(choose("layer.0.attention.output.weight", false).at(-1), ["layer.0.attention.output.weight", "R, S[0]"]);
});

test("freeing a tensor drops its rule, unless a wider one would then bind it", async () => {
  for (const [shard, expected] of [
    [{ w_up: "S[1]" }, {}],
    [
      { "w_*": "R", w_up: "S[1]" },
      { "w_*": "R", w_up: "?" },
    ],
  ] as const) {
    const planned = await open(MLP, { mesh: [["tp", 4]], shard: pairs(shard) });
    deepEqual(rulesWith(planned, tensorOf(planned, "w_up"), { entry: "?", inEveryLayer: false }), pairs(expected));
  }
});

const UNDER_DEGREES = {
  ...MLP,
  parallel: { degrees: { cp: 2, tp: 2 }, layers: [1] },
  meshes: [{ name: "mesh[0]", axes: ["cp", "tp"].map((name) => ({ name, size: 2 })), devices: [0, 1, 2, 3] }],
  rules: [{ pattern: "x", placement: "S[0]/4, R", matches: 1, from_parallel: true }],
};

test("a choice refines the rule of the degrees, and keeps its stripes", async () => {
  const planned = await open(UNDER_DEGREES, { parallel: { cp: 2, tp: 2 } });
  const choose = (entry: string, meshAxis: number) =>
    rulesWith(planned, tensorOf(planned, "x"), { entry, meshAxis, inEveryLayer: false });
  deepEqual(choose("S[1]", 1), [["x", "S[0]/4, S[1]"]]);
  deepEqual(choose("S[0]", 0), [["x", "S[0]/4, R"]]);
});

test("rules follow the degrees, and a mesh takes over their rules and their batch", async () => {
  await open(UNDER_DEGREES, { parallel: { cp: 2, tp: 2 }, shard: [["up", "S[0]/4, S[1]"]] });
  setDegrees({ dp: 4, cp: 2, sequence: true });
  deepEqual([request.value?.parallel, rules.value], [{ dp: 4, cp: 2 }, [["up", "?, S[0]/4"]]]);
  match(editRemark.value, /^Your rules have `\?` for `dp`.* The splits over `tp` went with it.$/);
  await setMesh([["cp", 8]]);
  deepEqual([request.value?.parallel, request.value?.dims], [undefined, [["batch", 4]]]);
  deepEqual(rules.value, pairs({ x: "S[0]/4", up: "S[0]/4" }));
});
