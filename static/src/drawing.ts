/** The entry of the bundle that Python runs for its drawings. Nothing that it imports may touch a page or the store. */

import type { PlanDocument } from "./api/documents";
import { buildMetro, listRows } from "./axes/metro";
import { axesPicture } from "./axes/picture";
import { formatBytes } from "./format";
import { type Box, childrenOf } from "./graph/boxes";
import { buildDiagram } from "./graph/diagram";
import { layOut } from "./graph/layout";
import { namedGroups, tellingGroups } from "./graph/opening";
import { graphPicture } from "./graph/picture";
import { layoutInputOf, sceneOf } from "./graph/placing";
import { type Picture, svgFile } from "./pictures/file";
import { sideBySide } from "./pictures/panels";
import { indexPlan, inPhase, meshOf, type Plan } from "./plan/plan";
import { phaseOf, type Tensor } from "./plan/tensor";
import { shardingPicture } from "./sharding/picture";
import { defaultAxes, type Holding } from "./sharding/pieces";
import { factsOf } from "./sharding/sides";

const MAX_BOXES = 600;
const MAX_ROWS = 300;

export interface Order {
  view: "graph" | "axes" | "sharding";
  document: PlanDocument;
  tensor: string | null;
  /** The paths of the graph's open scopes. Null leaves the choice to the drawing. */
  open: string[][] | null;
  /** For the sharding view, what each device holds of `tensor`. */
  shards: Holding[];
}

// dagre copies plain data with this function of browsers, which is no part of the language.
globalThis.structuredClone ??= (value) => JSON.parse(JSON.stringify(value));

class Refusal extends Error {}

/** Takes an `Order` as JSON, and gives `{svg}` or `{refusal}` as JSON. */
export function draw(json: string): string {
  const order: Order = JSON.parse(json);
  const plan = indexPlan(order.document);
  const tensor = order.tensor === null ? undefined : plan.tensors.get(order.tensor);
  const views = { graph: byPhase(drawGraph), axes: byPhase(drawAxes), sharding: drawSharding };
  try {
    return JSON.stringify({ svg: svgFile(plan, views[order.view](plan, tensor, order), "light").text });
  } catch (error) {
    if (error instanceof Refusal) return JSON.stringify({ refusal: error.message });
    throw error;
  }
}

type Drawer = (plan: Plan, marked: Tensor | undefined, order: Order) => Picture;

/** A training step has a picture for each phase. If a tensor is named, only its phase is drawn. */
const byPhase =
  (drawer: Drawer): Drawer =>
  (plan, marked, order) => {
    if (plan.phases.size === 1) return drawer(plan, marked, order);
    const phases = marked ? [phaseOf(marked)] : [...plan.phases.keys()];
    return sideBySide(phases.map((phase) => [phase, drawer(inPhase(plan, phase), marked, order)]));
  };

const countBoxes = (boxes: Box[]): number =>
  boxes.reduce((sum, box) => sum + (childrenOf(box) ? countBoxes(childrenOf(box) ?? []) : 1), 0);

function drawGraph(plan: Plan, marked: Tensor | undefined, { open }: Order): Picture {
  const around = marked?.scopes ?? [];
  const keys = [...(open ? namedGroups(plan, open) : tellingGroups(plan)), ...around.map(({ key }) => key)];
  const diagram = buildDiagram(plan, new Set(keys), around);
  if (countBoxes(diagram.boxes) > MAX_BOXES) {
    throw new Refusal(`That graph has more than ${MAX_BOXES} boxes, the limit of a drawing. Open fewer scopes.`);
  }
  return graphPicture(sceneOf(diagram, layOut(layoutInputOf(diagram))), marked?.name);
}

function drawAxes(plan: Plan, marked: Tensor | undefined): Picture {
  const rows = listRows(plan, ({ stack }) => stack !== undefined, marked?.scopes ?? []);
  const middle = rows.findIndex((row) => row.kind === "tensor" && row.tensor.name === marked?.name);
  const start = Math.max(0, Math.min(middle - MAX_ROWS / 2, rows.length - MAX_ROWS));
  const picture = axesPicture(plan, buildMetro(plan, rows.slice(start, start + MAX_ROWS)), undefined, marked?.name);
  if (rows.length > MAX_ROWS) {
    const window = `Rows ${start + 1} to ${start + MAX_ROWS} of ${rows.length}.`;
    picture.notes.push(`${window} Name a tensor to see the rows around it.`);
  }
  return picture;
}

function drawSharding(plan: Plan, tensor: Tensor | undefined, { shards }: Order): Picture {
  const mesh = tensor && meshOf(plan, tensor);
  if (!tensor || !mesh) throw new Error("A drawing of shards needs a tensor of the plan.");
  const sides = [{ title: "", placement: tensor.placement, mesh, shards }];
  const facts = factsOf(tensor) + (tensor.host ? "" : ` · ${formatBytes(tensor.bytes)} in all`);
  return shardingPicture({ plan, tensor, sides, axes: defaultAxes(tensor.shape, sides) }, facts);
}
