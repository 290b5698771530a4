/** The page's one store: what the user asked for, what the server said, and what is being looked at. */

import { batch, computed, signal } from "@preact/signals";
import { api, type Problem } from "../api/client";
import type { Example, Job, Move, PlanRequest } from "../api/documents";
import { indexPlan, type Plan } from "../plan/plan";
import { type Resource, resource } from "./resource";
import type { Selection, Tab } from "./view";

const TYPING_PAUSE_MS = 140;

// What the user asked for.

export const request = signal<PlanRequest | null>(null);
export const title = signal("");
/** Counts the programs opened, so that views know when to start afresh. */
export const opening = signal(0);
export const examples = signal<Example[]>([]);

// What is being looked at.

export const tab = signal<Tab>("graph");
/** The pane shown on a narrow screen. */
export const pane = signal<"program" | "view" | "inspector">("view");
/** Keys of the graph's open groups. Null leaves the choice to the graph. */
export const openGroups = signal<ReadonlySet<string> | null>(null);
export const selection = signal<Selection | null>(null);
/** The selection that came with a link or a reload. It leaves the open groups that came with it as they were. */
export const restoredSelection = signal<Selection | null>(null);
export const hovered = signal<Selection | null>(null);

// What the server said.

/** Work in progress outside planning, such as an upload, and how it last failed. */
export const activity = signal<string | null>(null);
export const activityProblem = signal<Problem | null>(null);

export const run = signal<{ request: PlanRequest; job: Job } | null>(null);

export const planning: Resource<PlanRequest, Plan> = resource(request, async (wanted, abort) => {
  const isTyping = planning.latest.value && wanted.program !== planning.latest.value.key.program;
  if (isTyping) await new Promise((resolve) => setTimeout(resolve, TYPING_PAUSE_MS));
  return indexPlan(await api.plan(wanted, abort));
});

/** The last plan that worked, and its request. */
export const plan = computed(() => planning.latest.value?.value ?? null);
export const plannedRequest = computed(() => planning.latest.value?.key ?? null);

/** The plan before the last edit, which totals are compared with. */
export const planBeforeEdit = signal<Plan | null>(null);

export const selectedTensor = computed(
  () => (selection.value && plan.value?.tensors.get(selection.value.tensor)) ?? null,
);

export const selectedAxis = computed(() => {
  const axis = selection.value?.axis;
  return axis !== undefined && selectedTensor.value?.shape[axis] !== undefined ? axis : null;
});

export const selectedGroup = computed(() => selectedTensor.value?.groups[selectedAxis.value ?? -1] ?? null);

export const hoveredGroup = computed(
  () => (hovered.value && plan.value?.tensors.get(hovered.value.tensor)?.groups[hovered.value.axis ?? -1]) ?? null,
);

export const selectedMoves = computed(() => plan.value?.moves.filter((move) => isMove(selection.value, move)) ?? []);

const explained = computed(() =>
  plannedRequest.value && selectedTensor.value
    ? { request: plannedRequest.value, tensor: selectedTensor.value.name }
    : null,
);
export const explanation = resource(explained, (key, abort) => api.explain(key.request, key.tensor, abort));

export const passes = resource(
  computed(() => (tab.value === "passes" ? plannedRequest.value : null)),
  api.passes,
);

export const isMove = (picked: Selection | null, move: Move) => picked?.tensor === move.tensor && picked.op === move.op;

export function select(picked: Selection | null): void {
  batch(() => {
    selection.value = picked;
    hovered.value = null;
  });
}

export function editRequest(change: Partial<PlanRequest>): void {
  batch(() => {
    if (!request.value) return;
    planBeforeEdit.value = plan.value;
    activityProblem.value = null;
    request.value = { ...request.value, ...change };
  });
}
