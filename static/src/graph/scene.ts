/** The graph as it is drawn: the diagram of the present plan, with positions from the layout worker. */

import { computed } from "@preact/signals";
import { inPhase } from "../plan/plan";
import type { Scope } from "../plan/tensor";
import { selectedOp, shownPlan } from "../state/phase";
import { resource } from "../state/resource";
import { openGroups, selectedMoves, tab } from "../state/store";
import type { Box } from "./boxes";
import { buildDiagram } from "./diagram";
import type { Layout, LayoutInput } from "./layout";
import { firstOpenGroups } from "./opening";
import { layoutInputOf, sceneOf } from "./placing";

const worker = new Worker("/static/layout-worker.js", { type: "module" });
const workerFailure = new Promise<never>((_, reject) => {
  worker.onerror = () => reject(new Error("the layout worker did not start. Reload the page."));
});

function layOutInWorker(input: LayoutInput): Promise<Layout> {
  const reply = new Promise<Layout>((resolve, reject) => {
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = ({ data }) => {
      port1.close();
      (data instanceof Error ? reject : resolve)(data);
    };
    worker.postMessage(input, [port2]);
  });
  return Promise.race([reply, workerFailure]);
}

/** The key of a later phase's root says that its groups have been chosen. Until then, that is left to the graph. */
const shownGroups = computed((): ReadonlySet<string> => {
  const [planned, open] = [shownPlan.value, openGroups.value];
  if (!planned) return open ?? new Set();
  const forward = open ?? firstOpenGroups(inPhase(planned, "forward"));
  if (planned.root === planned.phases.get("forward") || forward.has(planned.root.key)) return forward;
  return new Set([...forward, planned.root.key, ...firstOpenGroups(planned)]);
});

/** The innermost stacked layer that holds the selection. Selecting within one layer keeps the diagram as it is. */
const selectedLayer = computed(() => selectedOp.value?.scopes.findLast((scope) => scope.stack));

const diagram = computed(() => {
  if (!shownPlan.value || tab.value !== "graph") return null;
  return buildDiagram(shownPlan.value, shownGroups.value, selectedLayer.value?.tensors[0]?.scopes ?? []);
});

export const scene = resource(diagram, async (wanted) => sceneOf(wanted, await layOutInWorker(layoutInputOf(wanted))));

export function toggleGroup(scope: Scope): void {
  const open = new Set(shownGroups.value);
  if (!open.delete(scope.key)) open.add(scope.key);
  openGroups.value = open;
}

/** Whether a box shows this tensor as one of its rows. */
const hasRow = (box: Box, name: string) =>
  box.kind !== "move" && box.rows.some(({ kind, tensor }) => kind !== "stub" && tensor.name === name);

/** Open the groups that hide the selection. A closed group that shows it as a row does not hide it. */
export function openAroundSelection(): void {
  const op = selectedOp.value;
  const drawn = scene.latest.value?.value;
  if (!op) return;
  if (!selectedMoves.value.length && drawn?.placed.some(({ box }) => hasRow(box, op.name))) return;
  const closed = op.scopes.filter(({ key }) => !shownGroups.value.has(key));
  if (closed.length) openGroups.value = new Set([...shownGroups.value, ...closed.map(({ key }) => key)]);
}
