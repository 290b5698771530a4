/** Replacing the program: with an example, a file or a hub model. What fails to open replaces nothing. */

import { batch, signal } from "@preact/signals";
import { api, Problem } from "../api/client";
import type { Example, Pairs, PlanRequest } from "../api/documents";
import { indexPlan, type Plan } from "../plan/plan";
import * as store from "./store";
import { readView, type View } from "./view";

const SCRIPT_FILE = /\.(py|relax|txt)$/i;

const NEW_SCRIPT = `@R.function
def main(
    x: R.Tensor((8, 16), "float32"),
    w: R.Tensor((16, 32), "float32"),
):
    y = R.matmul(x, w)
    return y
`;

export interface Work {
  request: PlanRequest;
  view: View;
}

/** A model that did not plan. The cause may be a default size, such as a sequence longer than its position table. */
export class RefusedModel extends Problem {
  constructor(
    message: string,
    readonly work: Work,
  ) {
    super(message);
  }
}

/** What was open before, so that opening something else never costs an edit. */
export const previousWork = signal<Work | null>(null);

let attempts = 0;

export function currentWork(): Work | null {
  const { request, title, tab, openGroups, selection, details } = store;
  const view = {
    title: title.value,
    tab: tab.value,
    open: openGroups.value,
    selection: selection.value,
    details: details.value,
  };
  return request.value && { request: request.value, view };
}

/** Run `prepare` with a status message, then show its work, unless something else was opened meanwhile. */
export async function open(
  message: string,
  prepare: () => Promise<Work & { planned?: { key: PlanRequest; value: Plan } }>,
): Promise<void> {
  const attempt = ++attempts;
  store.activity.value = message;
  store.activityProblem.value = null;
  try {
    const { request, view, planned } = await prepare();
    if (attempt !== attempts) return;
    batch(() => {
      previousWork.value = currentWork();
      store.planning.latest.value = planned ?? null;
      store.beforeEdit.value = null;
      store.edits.value = { undone: [], done: [] };
      store.details.value = view.details;
      store.request.value = request;
      store.title.value = view.title || request.program.hub || request.program.example || "Program";
      store.tab.value = view.tab;
      store.openGroups.value = view.open;
      store.select(view.selection);
      store.restoredSelection.value = view.open && view.selection;
      store.opening.value += 1;
    });
  } catch (error) {
    if (attempt === attempts) store.activityProblem.value = Problem.from(error);
  } finally {
    if (attempt === attempts) store.activity.value = null;
  }
}

export async function planNow(request: PlanRequest): Promise<{ key: PlanRequest; value: Plan }> {
  return { key: request, value: indexPlan(await api.plan(request)) };
}

function freshWork(title: string, request: PlanRequest): Work {
  const tab = store.tab.value === "run" ? "graph" : store.tab.value;
  return { request: { hardware: store.request.value?.hardware, ...request }, view: readView({ title, tab }) };
}

async function plannedWork(title: string, request: PlanRequest) {
  const work = freshWork(title, request);
  try {
    return { ...work, planned: await planNow(work.request) };
  } catch (error) {
    throw new RefusedModel(Problem.from(error).message, work);
  }
}

export const retryWithDimensions = ({ work: { view, request } }: RefusedModel, dims: Pairs<number>) =>
  open(`Opening ${view.title}…`, () => plannedWork(view.title, { ...request, dims }));

export const openExample = (example: Example) =>
  open(`Opening ${example.title}…`, async () => freshWork(example.title, example.request));

export const openNewScript = () =>
  open("Starting a script…", async () =>
    freshWork("New script", { program: { source: NEW_SCRIPT }, mesh: [["tp", 2]] }),
  );

export const openHubModel = (hub: string) => open(`Fetching ${hub}…`, () => plannedWork(hub, { program: { hub } }));

export const reopen = (work: Work) => open(`Opening ${work.view.title}…`, async () => work);

/** A script goes straight into the editor, where its errors can be fixed. Anything else is uploaded. */
export const openFile = (file: File) =>
  open(`Opening ${file.name}…`, async () =>
    SCRIPT_FILE.test(file.name)
      ? freshWork(file.name, { program: { source: await readScript(file) } })
      : plannedWork(file.name, { program: { upload: (await api.upload(file)).id } }),
  );

async function readScript(file: File): Promise<string> {
  const bytes = await file.arrayBuffer();
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new Problem(`${file.name} is not UTF-8 text. Save it as UTF-8 and open it again.`);
  }
}
