/** Where work comes from when the page loads, and where it is kept: links and the browser's own storage. */

import { effect } from "@preact/signals";
import { Problem, withToken } from "../api/client";
import type { PlanRequest } from "../api/documents";
import { api } from "../api/routes";
import { currentWork, open, openExample, planNow, type Work } from "./opening";
import { recall, remember } from "./storage";
import { activityProblem, examples, plannedRequest, reportProblem, request } from "./store";
import { readView, writeView } from "./view";

const SAVE_PAUSE_MS = 400;

interface SavedWork {
  request: PlanRequest;
  /** The last request that planned, where the present one does not. */
  lastGood?: PlanRequest | null;
  view: unknown;
}

const linkInAddress = () => location.pathname.match(/^\/s\/([^/]+)/)?.[1];

/** Open the link in the address, else the saved work, else the first example. Then keep saving. */
export async function startSession(): Promise<void> {
  const listing = api.examples().then((listed) => {
    examples.value = listed;
  }, reportProblem);
  const link = linkInAddress();
  const saved = recall<SavedWork>("work");
  if (link) await open("Opening the link…", () => loadLink(link));
  else if (saved?.request?.program) await open("Restoring your work…", () => loadSaved(saved));

  if (!request.value) {
    await listing;
    const problem = activityProblem.value;
    if (examples.value[0]) await openExample(examples.value[0]);
    activityProblem.value = problem;
  }
  keepSaving(link ? request.value : null);
}

async function loadLink(id: string): Promise<Work> {
  const { request, view } = await api.link(id);
  return { request, view: readView(view) };
}

async function loadSaved({ request, lastGood, view }: SavedWork) {
  const planned = lastGood ? await planNow(lastGood).catch(() => undefined) : undefined;
  return { request, view: readView(view), planned };
}

/** Reading a link leaves saved work alone. The first edit leaves the link's address, so that a reload keeps the edit. */
function keepSaving(linked: PlanRequest | null): void {
  let unsaved: SavedWork | null = null;
  let savedRequest: PlanRequest | null = null;
  const save = () => {
    if (unsaved) remember("work", unsaved);
    unsaved = null;
  };
  addEventListener("pagehide", save);
  effect(() => {
    const work = currentWork();
    if (!work || (work.request === linked && linkInAddress())) return;
    if (linkInAddress()) history.replaceState(null, "", "/");
    const lastGood = plannedRequest.value === work.request ? null : plannedRequest.value;
    unsaved = { request: work.request, lastGood, view: writeView(work.view) };
    // An edit is saved at once. The view changes with every frame of a pan, so it can wait.
    if (work.request !== savedRequest) save();
    savedRequest = work.request;
    const timer = setTimeout(save, SAVE_PAUSE_MS);
    return () => clearTimeout(timer);
  });
}

/** Store the present work on the server, and return its address. */
export async function createLink(): Promise<string> {
  const work = currentWork();
  if (!work) throw new Problem("There is nothing to share yet.");
  const { id } = await withToken(() => api.createLink(work.request, writeView(work.view)));
  return `${location.origin}/s/${id}`;
}
