/** The piece of work that this tab has open. Only one tab writes to an entry: any other that opens it gets a copy. */

import { computed, signal } from "@preact/signals";
import { type Entry, newId } from "./database";
import { allTabs, forget, recall, remember } from "./storage";

export const entry = signal<Entry | null>(null);
export const lineage = computed(() => entry.value?.lineage);

// Web Locks would do, but pages that are served over plain HTTP lack them. A mark that a crash leaves costs one copy.
const markOf = (id: string) => `held.${id}`;
const isMarked = (id: string) => recall(markOf(id), [allTabs]) !== null;

export const isHeldElsewhere = (id: string) => id !== entry.peek()?.id && isMarked(id);

export function newEntry({ isListed }: Pick<Entry, "isListed">): Entry {
  return { id: newId(), lineage: newId(), isEdited: false, isListed };
}

const copyOf = ({ lineage }: Entry, isListed: boolean): Entry => ({ ...newEntry({ isListed }), lineage });

/** The entry that this tab had before a reload, or in a new tab the one that was opened last. */
export const lastEntryId = () => recall<string>("entry");

export function takeUp(wanted: Entry): void {
  release();
  const isHeld = isMarked(wanted.id);
  // Where marks cannot be written, no tab can tell, so each works on a copy.
  const taken = !isHeld && mark(wanted.id) ? wanted : copyOf(wanted, wanted.isListed && !isHeld);
  mark(taken.id);
  remember("entry", taken.id);
  entry.value = taken;
}

/** Whether other tabs can see the mark. */
function mark(id: string): boolean {
  remember(markOf(id), true, [allTabs]);
  return isMarked(id);
}

function release(): void {
  const held = entry.peek();
  if (held) forget(markOf(held.id), [allTabs]);
}

addEventListener("pagehide", release);
// Back brings a page out of the browser's cache as it was, and another tab may have edited its entry since.
addEventListener("pageshow", ({ persisted }) => {
  const left = entry.peek();
  if (!persisted || !left) return;
  entry.value = null;
  takeUp(copyOf(left, false));
});
