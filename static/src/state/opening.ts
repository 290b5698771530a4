/** Opening an example, a file, a hub model or recent work. Each has an entry of its own, so none overwrites another. */

import { batch } from "@preact/signals";
import { Problem, withToken } from "../api/client";
import type { Example, Pairs, PlanRequest } from "../api/documents";
import { api } from "../api/routes";
import { plainDegrees } from "../plan/degrees";
import { indexPlan, type Plan } from "../plan/plan";
import { dimsFor } from "../plan/workload";
import type { Entry } from "./database";
import { newEntry, takeUp } from "./entry";
import { findUnedited, readWork } from "./recent";
import * as store from "./store";
import { fieldsOf, readView, type View } from "./view";

const TEXT_FILE = /\.(py|relax|txt|json)$/i;

const ONNX_FILE = /\.onnx$/i;
/** By the start of their media types. These are not worth uploading. */
const OTHER_KINDS = [
  ["image/", "a picture"],
  ["video/", "a video"],
  ["audio/", "a recording"],
  ["application/pdf", "a PDF"],
] as const;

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

/** A model that did not plan. */
export class RefusedModel extends Problem {
  constructor(
    { message, isTransient }: Problem,
    readonly work: Work,
  ) {
    super(message, { isTransient });
  }

  /** Whether the cause may be a size, such as a sequence longer than the position table. The server says when. */
  get blamesDimensions(): boolean {
    return Boolean(this.work.request.dims?.length) || /\bdimensions?\b|`(seq|batch|context)`/.test(this.message);
  }
}

interface Prepared extends Work {
  planned?: { key: PlanRequest; value: Plan };
  /** Where it is kept, if it has been open before. */
  entry?: Entry;
  /** Whether the Open menu offers it anyway, so that it need not be listed until it is edited. */
  isStock?: boolean;
}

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

/** Run `prepare` with a status message, then show its work, unless something else was opened meanwhile. False if it failed. */
export async function open(message: string, prepare: () => Promise<Prepared>): Promise<boolean> {
  const attempt = ++attempts;
  store.activity.value = message;
  store.activityProblem.value = null;
  try {
    const { request, view, planned, entry, isStock } = await withToken(prepare);
    const title = view.title || request.program.hub || request.program.example || "Program";
    const isListed = !isStock;
    const alike = entry ? undefined : await findUnedited(title, request);
    if (attempt !== attempts) return true;
    batch(() => {
      takeUp(entry ?? (alike ? { ...alike, isListed } : newEntry({ isListed })));
      store.planning.latest.value = planned ?? null;
      store.beforeEdit.value = null;
      store.editRemark.value = "";
      store.edits.value = { undone: [], done: [] };
      store.details.value = view.details;
      store.request.value = request;
      store.title.value = title;
      store.tab.value = view.tab;
      store.openGroups.value = view.open;
      store.select(view.selection);
      store.restoredSelection.value = view.selection;
      store.opening.value += 1;
    });
    return true;
  } catch (error) {
    if (attempt === attempts) store.reportProblem(error, () => open(message, prepare));
    return false;
  } finally {
    if (attempt === attempts) store.activity.value = null;
  }
}

async function planNow(request: PlanRequest): Promise<{ key: PlanRequest; value: Plan }> {
  return { key: request, value: indexPlan(await api.plan(request)) };
}

function freshWork(title: string, request: PlanRequest): Work {
  const tab = ["run", "compare"].includes(store.tab.value) ? "graph" : store.tab.value;
  return { request: { hardware: store.request.value?.hardware, ...request }, view: readView({ title, tab }) };
}

async function plannedWork(title: string, request: PlanRequest) {
  const work = freshWork(title, request);
  try {
    return { ...work, planned: await planNow(work.request) };
  } catch (error) {
    const problem = Problem.from(error);
    throw problem.needsToken || problem.isBusy ? problem : new RefusedModel(problem, work);
  }
}

export const retryWithDimensions = ({ work: { view, request } }: RefusedModel, dims: Pairs<number>) =>
  open(`Opening ${view.title}…`, () => plannedWork(view.title, { ...request, dims }));

/** A language model opens with its degrees. */
export const requestOf = ({ request, parallel }: Example): PlanRequest =>
  parallel
    ? { program: request.program, dims: request.dims, workload: request.workload, parallel: plainDegrees(parallel) }
    : request;

export const openExample = (example: Example) =>
  open(`Opening ${example.title}…`, async () => ({ ...freshWork(example.title, requestOf(example)), isStock: true }));

export const openNewScript = () =>
  open("Starting a script…", async () => ({
    ...freshWork("New script", { program: { source: NEW_SCRIPT }, mesh: [["tp", 2]] }),
    isStock: true,
  }));

/** What to call a model that is given by its id or its address. It is the server that reads an address. */
export const hubTitleOf = (hub: string) =>
  hub.trim().replace(/^(https?:\/\/)?(www\.)?(huggingface|hf)\.co\/|\/(tree|blob|resolve)\/.*|\/?([?#].*)?$/gi, "");

export const openHubModel = (hub: string) =>
  open(`Fetching ${hubTitleOf(hub)}…`, () => plannedWork(hubTitleOf(hub), { program: { hub: hub.trim() } }));

export const openRequest = (title: string, request: PlanRequest) =>
  open(`Opening ${title}…`, () => plannedWork(title, request));

/** In the Find view, with the question that `details` hold. */
export const openToFind = (title: string, request: PlanRequest, details: View["details"]) =>
  open(`Opening ${title}…`, async () => {
    const work = await plannedWork(title, request);
    store.pane.value = "view";
    return { ...work, view: { ...work.view, tab: "find", details } };
  });

export const openRecent = (id: string) =>
  open("Restoring your work…", async () => {
    const kept = await readWork(id);
    if (!kept) throw new Problem("This browser no longer has that work. It may have been removed in another tab.");
    const { request, lastGood, view } = kept.work;
    const planned = lastGood ? await planNow(lastGood).catch(() => undefined) : undefined;
    return { request, view: readView(view), planned, entry: kept.heading };
  });

/** An example brings its own mesh and rules, and the page must have those to show and edit them. */
function withExampleSpelt(request: PlanRequest): PlanRequest {
  const example = store.examples.value.find(({ name }) => name === request.program.example)?.request;
  if (!example) return request;
  const dims = [
    ...new Map([...(dimsFor(request.workload ? request : example, example) ?? []), ...(request.dims ?? [])]),
  ];
  const given = Object.fromEntries(Object.entries(request).filter(([, value]) => value !== null));
  // The example's rules are for its own mesh.
  const { workload, parallel, ...layout } = example;
  const inherited = request.parallel ? {} : request.mesh ? layout : { ...layout, parallel };
  return { workload, ...inherited, ...given, dims, program: example.program };
}

export const isJson = (text: string) => text.trimStart().startsWith("{");

/** A script goes straight into the editor, where its errors can be fixed. JSON is a request or a model's config. */
async function workOfText(text: string, name?: string) {
  if (!isJson(text) && !/\.json$/i.test(name ?? ""))
    return freshWork(name ?? "Pasted script", { program: { source: text } });
  let fields: Record<string, unknown>;
  try {
    fields = fieldsOf(JSON.parse(text.trim()));
  } catch (error) {
    // The server can name what a failed download leaves behind: an HTML page, say, or a Git LFS pointer.
    if (/^\s*(<|version )/.test(text)) await api.plan({ program: { source: text } });
    throw new Problem(`${name ?? "The pasted text"} is not valid JSON: ${Problem.from(error).message}`);
  }
  if ("program" in fields)
    return plannedWork(name ?? "Pasted request", withExampleSpelt(await api.readRequest(text.trim())));
  return plannedWork(name ?? "Pasted config", { program: { config: fields } });
}

export const openText = (text: string) => open("Opening what you pasted…", () => workOfText(text));

/** The program among files that came together. A checkpoint's folder has a config.json beside its weights. */
function programAmong(files: File[]): File | undefined {
  const models = files.filter(({ name }) => ONNX_FILE.test(name));
  const [program, another] =
    [models, files.filter(({ name }) => name === "config.json"), files].find(({ length }) => length > 0) ?? [];
  return another ? undefined : program;
}

export function openFiles(files: File[]): Promise<boolean> {
  const file = programAmong(files);
  return open(`Opening ${file?.name ?? "the files"}…`, async () => {
    if (!file) throw new Problem("Open one program at a time. An ONNX model may bring the files of its data along.");
    const kind = OTHER_KINDS.find(([type]) => file.type.startsWith(type))?.[1] ?? (file.size === 0 && "empty");
    if (kind)
      throw new Problem(`${file.name} is ${kind}. Open a script, a .pt2 file, an ONNX model or a model's config.json.`);
    if (TEXT_FILE.test(file.name)) return workOfText(await readText(file), file.name);
    return plannedWork(file.name, { program: { upload: (await api.upload(files)).id } });
  });
}

async function readText(file: File): Promise<string> {
  const bytes = await file.arrayBuffer();
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new Problem(`${file.name} is not UTF-8 text. Save it as UTF-8 and open it again.`);
  }
}
