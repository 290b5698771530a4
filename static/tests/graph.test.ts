import { deepEqual, equal, ok } from "node:assert/strict";
import { test } from "node:test";
import { childrenOf } from "../src/graph/boxes";
import { buildDiagram } from "../src/graph/diagram";
import type { Rect } from "../src/graph/geometry";
import { type LayoutNode, layOut } from "../src/graph/layout";
import { carriedOver, firstOpenGroups, namedGroups } from "../src/graph/opening";
import { indexPlan, type Plan } from "../src/plan/plan";
import { chain, INPUT, layered, MLP, planOf, tensorOf } from "./plans";

const overlap = (a: Rect, b: Rect) =>
  a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;

/** Nested groups of boxes, each fed by up to three earlier ones. */
function randomGraph(seed: number) {
  let state = seed;
  function below(limit: number): number {
    state = (state * 48271) % 2147483647;
    return state % limit;
  }
  const boxes: string[] = [];
  const edges: { from: string; to: string; signal: string }[] = [];
  const fill = (parent: string, depth: number): LayoutNode[] =>
    Array.from({ length: 1 + below(7) }, (_, index) => {
      const id = `${parent}/${index}`;
      if (depth < 2 && below(5) === 0) return { id, width: 100, height: 30, children: fill(id, depth + 1) };
      const sources = Array.from({ length: below(4) }, () => boxes[below(boxes.length || 1)]);
      for (const from of new Set(sources)) if (from) edges.push({ from, to: id, signal: from });
      boxes.push(id);
      return { id, width: 60 + below(240), height: 28 + below(72) };
    });
  return { nodes: fill("", 0), edges };
}

for (let seed = 1; seed <= 20; seed++) {
  test(`boxes keep apart and inside their groups, and edges lead down (seed ${seed})`, () => {
    const { nodes, edges } = randomGraph(seed);
    const { rects, wires } = layOut({ nodes, edges });
    const rectOf = (id: string) => rects.get(id) as Rect;
    (function check(siblings: LayoutNode[], frame?: Rect) {
      for (const [index, { id, children }] of siblings.entries()) {
        const { x, y, width, height } = rectOf(id);
        ok(!siblings.slice(index + 1).some((other) => overlap(rectOf(id), rectOf(other.id))), id);
        ok(!frame || (x >= frame.x && x + width <= frame.x + frame.width), id);
        ok(!frame || (y >= frame.y && y + height <= frame.y + frame.height), id);
        check(children ?? [], rectOf(id));
      }
    })(nodes);
    for (const [index, { from, to }] of edges.entries()) {
      ok(rectOf(from).y + rectOf(from).height < rectOf(to).y);
      equal(wires.filter((wire) => wire.arrives && wire.edges.includes(index)).length, 1);
    }
  });
}

test("weights are rows of their op, and a collective follows the op whose result it sums", () => {
  const { boxes, edges } = buildDiagram(indexPlan(MLP), new Set(), []);
  deepEqual(
    boxes.map((box) => [box.title, ...(box.kind === "move" ? [box.note] : box.rows.map(({ label }) => label))]),
    [
      ["x", "R"],
      ["up", "w_up", "result S[1]"],
      ["act", "S[1]"],
      ["down", "w_down", "partial sum"],
      ["all-reduce over tp", "3 KiB"],
    ],
  );
  deepEqual(edges.map(({ tensor }) => `${tensor.name} ${tensor.placement}`).sort(), [
    "act S[1]",
    "down P",
    "up S[1]",
    "x R",
  ]);
});

test("a stack shows the layer that is preferred, and any of its layers opens it", () => {
  const plan = planOf(layered(3));
  const { boxes } = buildDiagram(plan, namedGroups(plan, [["layer.1"]]), tensorOf(plan, "layer.2.output.act").scopes);
  deepEqual(
    boxes.map((box) => [box.title, childrenOf(box)?.length]),
    [
      ["x", undefined],
      ["layer.2", 2],
      ["y", undefined],
    ],
  );
});

test("a flat program is cut into parts, the first of them open, and a far reader has no wire", () => {
  const plan = planOf({ ...chain(1000), v900: { operands: ["v899", "v3"] } });
  const { boxes, edges } = buildDiagram(plan, firstOpenGroups(plan), []);
  deepEqual([boxes.length, boxes.at(-1)?.title], [20, "ops 951–1000"]);
  deepEqual(
    boxes.flatMap((box) => childrenOf(box)?.length ?? []),
    [50],
  );
  equal(edges.filter(({ tensor }) => tensor.name === "v3").length, 1);
});

test("inner tensors are rows of their op, which gets the wires of what only they read", () => {
  const plan = planOf({
    x: INPUT,
    mask: {},
    scores: { operands: ["x"], inside: "context" },
    masked: { operands: ["scores", "mask"], inside: "context" },
    context: { op: "nn.attention", operands: ["x"] },
  });
  const { boxes, edges } = buildDiagram(plan, new Set(), []);
  const rows = boxes.map((box) => (box.kind === "op" ? box.rows.map(({ tensor }) => tensor.name) : []));
  deepEqual(rows, [["x"], ["mask"], ["scores", "masked", "context"]]);
  deepEqual(
    edges.map(({ from, to }) => `${from} to ${to}`),
    ["op x to op context", "op mask to op context"],
  );
});

test("a layer that leaves its stack, or goes back into it, stays the open one", () => {
  const [stacked, apart] = [planOf(layered(4)), planOf(layered(4, { "layer.2.output.weight": { placement: "S[0]" } }))];
  const scopesIn = (plan: Plan) => tensorOf(plan, "layer.2.output.act").scopes;
  const keysIn = (plan: Plan) => new Set(scopesIn(plan).map(({ key }) => key));
  ok(!keysIn(apart).has([...keysIn(stacked)][0] ?? ""));
  deepEqual(carriedOver(keysIn(stacked), stacked, scopesIn(stacked), apart), keysIn(apart));
  deepEqual(carriedOver(keysIn(apart), apart, [], stacked), keysIn(stacked));
});
