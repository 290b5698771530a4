/** The graph as it is drawn: the diagram of the present plan, with positions from the layout worker. */

import { computed, effect } from "@preact/signals";
import { addressOf } from "../api/root";
import { inPhase, type Plan } from "../plan/plan";
import type { Scope } from "../plan/tensor";
import { selectedOp, shownPlan } from "../state/phase";
import { resource } from "../state/resource";
import { openGroups, opening, selectedMoves, tab } from "../state/store";
import type { Box } from "./boxes";
import { buildDiagram } from "./diagram";
import type { Layout, LayoutInput } from "./layout";
import { carriedOver, firstOpenGroups } from "./opening";
import { layoutInputOf, sceneOf } from "./placing";

const worker = new Worker(addressOf("static/layout-worker.js"), { type: "module" });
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

const preferredScopes = computed(() => selectedLayer.value?.tensors[0]?.scopes ?? []);

/** An edit leaves the graph on the layer that it showed. A picture that nobody has touched is chosen anew. */
let last: { opening: number; plan: Plan; open: ReadonlySet<string>; preferred: Scope[] } | null = null;
effect(() => {
  const [planned, before] = [shownPlan.value, last];
  last = planned && {
    opening: opening.value,
    plan: planned,
    open: shownGroups.value,
    preferred: preferredScopes.value,
  };
  const isEdit = planned && before?.opening === opening.value && before.plan.tensors !== planned.tensors;
  if (!isEdit || before.plan.root.key !== planned.root.key || !(openGroups.value || selectedOp.value)) return;
  last = last && { ...last, open: carriedOver(before.open, before.plan, before.preferred, planned) };
  openGroups.value = last?.open ?? null;
});

const diagram = computed(() => {
  if (!shownPlan.value || tab.value !== "graph") return null;
  return buildDiagram(shownPlan.value, shownGroups.value, preferredScopes.value);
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
