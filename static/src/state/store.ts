/** The page's one store: what the user asked for, what the server said, and what is being looked at. */

import { batch, computed, signal } from "@preact/signals";
import { Problem, pause } from "../api/client";
import type { Example, Move, PlanRequest } from "../api/documents";
import { api } from "../api/routes";
import { indexPlan, type Plan } from "../plan/plan";
import { type Resource, resource, settled } from "./resource";
import type { Selection, Tab } from "./view";

const TYPING_PAUSE_MS = 100;
const TYPING_BURST_MS = 1000;
const MAX_UNDO = 200;

// What the user asked for.

export const request = signal<PlanRequest | null>(null);
export const title = signal("");
/** Counts the programs opened, so that views know when to start afresh. */
export const opening = signal(0);
/** The requests that Undo and Redo lead to, nearest last. */
export const edits = signal<{ done: PlanRequest[]; undone: PlanRequest[] }>({ done: [], undone: [] });
/** What the last edit did besides what was asked, in words. */
export const editRemark = signal("");

// What is being looked at.

export const tab = signal<Tab>("graph");
/** The pane shown on a narrow screen. */
export const pane = signal<"program" | "view" | "inspector">("view");
/** Keys of the graph's open groups. Null leaves the choice to the graph. */
export const openGroups = signal<ReadonlySet<string> | null>(null);
export const selection = signal<Selection | null>(null);
/** The selection that came with a link or a reload. It leaves the open groups and camera that came with it as they were. */
export const restoredSelection = signal<Selection | null>(null);
export const hovered = signal<Selection | null>(null);

/** The axis whose menu is open, and the chip that opened it. */
export const axisMenu = signal<{ tensor: string; axis: number; chip: HTMLElement; place: DOMRect } | null>(null);

/** Each view's own state, as JSON. Links and reloads keep it, and opening another program clears it. */
export const details = signal<Record<string, unknown>>({});

/** One key of `details`, read and written as a signal is. A link may hold anything, so `isValid` judges what is read. */
export function detail<Value>(key: string, fallback: Value, isValid: (stored: unknown) => boolean): { value: Value } {
  const read = computed(() => {
    const stored = details.value[key];
    return stored !== undefined && isValid(stored) ? (stored as Value) : fallback;
  });
  return {
    get value() {
      return read.value;
    },
    set value(value) {
      details.value = { ...details.peek(), [key]: value };
    },
  };
}

// What the server said.

/** Work in progress outside planning, such as an upload, and how it last failed. */
export const activity = signal<string | null>(null);
export const activityProblem = signal<Problem | null>(null);

/** `retry` is offered if another attempt might work. */
export function reportProblem(error: unknown, retry?: () => unknown): void {
  const problem = Problem.from(error);
  if (problem.isTransient) problem.retry = retry;
  activityProblem.value = problem;
}

export const exampleList = resource(signal(true), api.examples);
export const examples = computed((): Example[] => exampleList.current.value ?? []);

/** When the request was last changed by typing. Any other change resets it. */
let lastTypedAt = -Infinity;

export const planning: Resource<PlanRequest, Plan> = resource(request, async (wanted, abort) => {
  if (lastTypedAt > 0) await pause(TYPING_PAUSE_MS);
  return indexPlan(await api.plan(wanted, abort));
});

/** The last plan that worked, and its request. */
export const plan = computed(() => planning.latest.value?.value ?? null);
export const plannedRequest = computed(() => planning.latest.value?.key ?? null);

/** The plan, once the request has been planned or has failed to be. Null if another program is opened meanwhile. */
export async function settledPlan(): Promise<Plan | null> {
  const asked = opening.peek();
  await settled(planning);
  return opening.peek() === asked ? plan.peek() : null;
}

/** What was planned before the last edit, which totals are compared with. */
export const beforeEdit = signal<{ key: PlanRequest; value: Plan } | null>(null);
export const planBeforeEdit = computed(() => beforeEdit.value?.value ?? null);
export const previousRequest = computed(() => beforeEdit.value?.key ?? null);

export const selectedTensor = computed(
  () => (selection.value && plan.value?.tensors.get(selection.value.tensor)) ?? null,
);

export const selectedKernel = computed(() => selection.value?.kernel ?? null);

/** The names that the selection lights, and those that the pointer does. */
export const selectedNames = computed(() => namesOf(selection.value));
export const hoveredNames = computed(() => namesOf(hovered.value));
const namesOf = (picked: Selection | null) => new Set(picked ? [picked.tensor, ...(picked.tensors ?? [])] : []);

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
    axisMenu.value = null;
  });
}

/** The one way to change the request, as a step that can be undone. A burst of typing is one step. */
export function editRequest(change: Partial<PlanRequest>, { isTyping = false } = {}): void {
  const present = request.value;
  if (!present) return;
  const next = { ...present, ...change };
  const joinsLast = isTyping && edits.value.done.length > 0 && performance.now() - lastTypedAt < TYPING_BURST_MS;
  const isStep = !joinsLast && JSON.stringify(next) !== JSON.stringify(present);
  moveTo(next, isStep ? { done: [...edits.value.done.slice(-MAX_UNDO), present], undone: [] } : edits.value, isTyping);
}

/** The script with other text. The chosen function stays chosen for as long as the text has it. */
export function withSource(source: string): PlanRequest["program"] {
  const entry = request.peek()?.program.entry;
  return entry && source.includes(`def ${entry}(`) ? { source, entry } : { source };
}

export function undo(): void {
  const { done, undone } = edits.value;
  const [present, earlier] = [request.value, done.at(-1)];
  if (present && earlier) moveTo(earlier, { done: done.slice(0, -1), undone: [...undone, present] });
}

export function redo(): void {
  const { done, undone } = edits.value;
  const [present, later] = [request.value, undone.at(-1)];
  if (present && later) moveTo(later, { done: [...done, present], undone: undone.slice(0, -1) });
}

function moveTo(next: PlanRequest, history: typeof edits.value, isTyping = false): void {
  lastTypedAt = isTyping ? performance.now() : -Infinity;
  batch(() => {
    beforeEdit.value = planning.latest.value;
    activityProblem.value = null;
    editRemark.value = "";
    edits.value = history;
    request.value = next;
  });
}
