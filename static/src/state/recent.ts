/** Recent work, kept in the browser. What is listed stays until its user removes it. */

import { computed, signal } from "@preact/signals";
import type { PlanRequest } from "../api/documents";
import { count, formatSizes } from "../format";
import { formatDegrees } from "../plan/degrees";
import { plainWorkload } from "../plan/workload";
import { database, type Entry, type Heading, type SavedWork } from "./database";
import { entry, isHeldElsewhere, newEntry } from "./entry";
import { allTabs, forget, recall, thisTab } from "./storage";
import { readView } from "./view";

/** Unlisted entries only bring a tab back after a reload, so the oldest go. */
const MAX_UNLISTED = 30;

interface Kept {
  heading: Heading;
  work: SavedWork;
}

const stored = signal<Heading[]>([]);
/** What the database has not taken, or not yet. It can still be opened while this tab lasts. */
const unsaved = signal(new Map<string, Kept>());
const failure = signal<"full" | "refused" | null>(null);

/** Newest first. */
const headings = computed(() => {
  const held = [...unsaved.value.values()].map(({ heading }) => heading);
  return [...held, ...stored.value.filter(({ id }) => !unsaved.value.has(id))].sort((a, b) => b.savedAt - a.savedAt);
});

export const recentWork = computed(() => headings.value.filter(({ isListed }) => isListed));
export const isKept = (id: string) => headings.value.some((heading) => heading.id === id);
export const hasUnsavedWork = computed(() => [...unsaved.value.values()].some(({ heading }) => heading.isListed));
/** Why work would be lost with this tab, if it would. */
export const storageFailure = computed(() => (hasUnsavedWork.value ? failure.value : null));

/** Read the list again, since other tabs add to it. */
export async function refreshRecent(): Promise<void> {
  stored.value = await database()
    .then((opened) => opened.getAll("headings"))
    .catch(() => stored.peek());
}

export async function readWork(id: string): Promise<Kept | null> {
  const held = unsaved.peek().get(id);
  if (held) return held;
  try {
    const reading = (await database()).transaction(["headings", "works"]);
    const [heading, work] = await Promise.all([
      reading.objectStore("headings").get(id),
      reading.objectStore("works").get(id),
    ]);
    return heading && work ? { heading, work } : null;
  } catch {
    return null;
  }
}

/** The entry of just this work, so that opening a link or a file twice lists it once. An edited one is never taken. */
export async function findUnedited(title: string, request: PlanRequest): Promise<Entry | undefined> {
  const alike = headings.peek().filter((heading) => heading.title === title && !heading.isEdited);
  for (const { id } of alike.sort((a, b) => Number(isHeldElsewhere(a.id)) - Number(isHeldElsewhere(b.id)))) {
    const kept = await readWork(id);
    if (kept?.heading.isEdited === false && JSON.stringify(kept.work.request) === JSON.stringify(request)) {
      return kept.heading;
    }
  }
}

function summaryOf({ workload, parallel, mesh, shard }: PlanRequest): string {
  const layout = parallel ? formatDegrees(parallel) : formatSizes(mesh ?? []);
  return [plainWorkload(workload)?.kind, layout, shard?.length && count(shard.length, "rule")]
    .filter(Boolean)
    .join(" · ");
}

export function keepWork(place: Entry, work: SavedWork): Promise<void> {
  const heading = { ...place, title: readView(work.view).title, summary: summaryOf(work.request), savedAt: Date.now() };
  const kept = { heading, work };
  unsaved.value = new Map(unsaved.peek()).set(place.id, kept);
  return write(kept);
}

async function write(kept: Kept): Promise<void> {
  const { heading, work } = kept;
  try {
    const writing = (await database()).transaction(["headings", "works"], "readwrite");
    const puts = [writing.objectStore("headings").put(heading), writing.objectStore("works").put(work, heading.id)];
    // Left to commit by itself, it would be dropped with a page that is being left.
    writing.commit();
    await Promise.all([...puts, writing.done]);
  } catch (error) {
    failure.value = error instanceof DOMException && error.name === "QuotaExceededError" ? "full" : "refused";
    return;
  }
  stored.value = [heading, ...stored.peek().filter(({ id }) => id !== heading.id)];
  if (unsaved.peek().get(heading.id) === kept) dropUnsaved(heading.id);
}

function dropUnsaved(id: string): void {
  unsaved.value = new Map([...unsaved.peek()].filter(([other]) => other !== id));
  if (unsaved.peek().size === 0) failure.value = null;
}

export async function removeWork(ids: string[]): Promise<void> {
  ids.forEach(dropUnsaved);
  try {
    const writing = (await database()).transaction(["headings", "works"], "readwrite");
    const deletions = ids.flatMap((id) =>
      [...writing.objectStoreNames].map((name) => writing.objectStore(name).delete(id)),
    );
    await Promise.all([...deletions, writing.done]);
  } catch {
    // What could not be removed stays in the list.
  }
  await refreshRecent();
  // There may be room now.
  for (const kept of unsaved.peek().values()) write(kept);
}

export async function pruneUnlisted(): Promise<void> {
  const old = headings.peek().filter(({ isListed }) => !isListed);
  const unused = old.slice(MAX_UNLISTED).filter(({ id }) => id !== entry.peek()?.id);
  if (unused.length) await removeWork(unused.map(({ id }) => id));
}

/**
 * Earlier releases kept one piece of work for each tab, and one for the browser, in web storage. List those, and return
 * the id of the one that this tab would have shown. Each stays where it was until the database has it.
 */
export async function adoptEarlierWork(): Promise<string | undefined> {
  const ids = new Map<string, string>();
  for (const place of [thisTab, allTabs]) {
    const work = recall<SavedWork>("work", [place]);
    if (!work?.request?.program) continue;
    const adopted = { ...newEntry({ isListed: true }), isEdited: true };
    const text = JSON.stringify(work.request);
    if (!ids.has(text)) {
      ids.set(text, adopted.id);
      await keepWork(adopted, work);
    }
    if (!unsaved.peek().has(ids.get(text) ?? "")) forget("work", [place]);
  }
  return [...ids.values()][0];
}
