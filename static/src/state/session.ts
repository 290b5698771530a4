/** Where work comes from when the page loads, and where it is kept: links and the browser's own storage. */

import { effect, untracked } from "@preact/signals";
import { Problem, withToken } from "../api/client";
import { addressOf, ROOT } from "../api/root";
import { api } from "../api/routes";
import type { Entry, SavedWork } from "./database";
import { entry, lastEntryId } from "./entry";
import { resumeJobs } from "./jobs";
import { currentWork, open, openExample, openRecent, type Work } from "./opening";
import { adoptEarlierWork, hasUnsavedWork, isKept, keepWork, pruneUnlisted, recentWork, refreshRecent } from "./recent";
import { settled } from "./resource";
import { activityProblem, exampleList, examples, opening, plannedRequest, request } from "./store";
import { readView, writeView } from "./view";

const SAVE_PAUSE_MS = 400;
/** The details that a user writes, as opposed to those that say what is being looked at. */
const WRITTEN_DETAILS = ["kernels.drafts", "run.prompt", "compare.baseline"];

const linkInAddress = () => location.pathname.slice(ROOT.pathname.length).match(/^s\/([^/]+)/)?.[1];

/** Open the link in the address, else the last work, else the first example. Then keep saving. */
export async function startSession(): Promise<void> {
  const [adopted] = await Promise.all([adoptEarlierWork(), refreshRecent(), resumeJobs()]);
  const link = linkInAddress();
  if (link) await open("Opening the link…", () => loadLink(link));

  const problem = activityProblem.value;
  const last = [adopted, lastEntryId(), recentWork.value[0]?.id].find((id) => id && isKept(id));
  if (!request.value && last) await openRecent(last);
  if (!request.value) await openFirstExample();
  activityProblem.value ??= problem;
  keepSaving();
  pruneUnlisted();
}

/** If the examples cannot be fetched now, it opens once they have been, unless something else has by then. */
async function openFirstExample(): Promise<void> {
  await settled(exampleList);
  const [first] = examples.value;
  if (request.value) return;
  if (first) {
    await openExample(first);
    return;
  }
  effect(function () {
    if (!exampleList.current.value) return;
    this.dispose();
    untracked(openFirstExample);
  });
}

async function loadLink(id: string): Promise<Work> {
  const { request, view } = await api.link(id);
  return { request, view: readView(view) };
}

const writtenParts = ({ request, view }: Work) => [request, ...WRITTEN_DETAILS.map((key) => view.details[key])];

/** The first edit, or opening anything else, leaves a link's address, so that a reload shows what is on screen. */
function keepSaving(): void {
  let waiting: [Entry, SavedWork] | null = null;
  let last: { opening: number; written: unknown[] } | null = null;
  const save = () => {
    if (waiting) keepWork(...waiting);
    waiting = null;
  };
  addEventListener("pagehide", save);
  addEventListener("beforeunload", (event) => {
    if (hasUnsavedWork.peek()) event.preventDefault();
    save();
  });
  effect(() => {
    const [work, place] = [currentWork(), entry.value];
    if (!work || !place) return;
    const written = writtenParts(work);
    const isOpened = opening.value !== last?.opening;
    const isEdited = !isOpened && written.some((part, index) => part !== last?.written[index]);
    if (last && (isOpened || isEdited) && linkInAddress()) history.replaceState(null, "", ROOT);
    last = { opening: opening.value, written };
    const marked = isEdited && !place.isEdited ? { ...place, isEdited, isListed: true } : place;
    entry.value = marked;

    if (waiting?.[0].id !== place.id) untracked(save);
    const lastGood = plannedRequest.value === work.request ? null : plannedRequest.value;
    waiting = [marked, { request: work.request, lastGood, view: writeView(work.view) }];
    // An edit is saved at once. The view changes with every frame of a pan, so it can wait.
    if (isOpened || isEdited) untracked(save);
    const timer = setTimeout(save, SAVE_PAUSE_MS);
    return () => clearTimeout(timer);
  });
}

/** Store the present work on the server, and return its address. */
export async function createLink(): Promise<string> {
  const work = currentWork();
  if (!work) throw new Problem("There is nothing to share yet.");
  const { id } = await withToken(() => api.createLink(work.request, writeView(work.view)));
  return addressOf(`s/${id}`);
}
