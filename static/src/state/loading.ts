/** What `<body data-state>` waits for. Every `resource` counts by itself; other work says so with `useLoading`. */

import { computed, type ReadonlySignal, signal } from "@preact/signals";
import { useLayoutEffect } from "preact/hooks";
import type { Problem } from "../api/client";

interface Watched {
  pending: ReadonlySignal<boolean>;
  problem: ReadonlySignal<Problem | null>;
}

const watched = signal<Watched[]>([]);
const busyViews = signal(0);

export const isLoading = computed(() => busyViews.value > 0 || watched.value.some(({ pending }) => pending.value));
/** A part that waits for the token has not failed. */
export const hasFailed = computed(() =>
  watched.value.some(({ problem }) => problem.value && !problem.value.needsToken),
);

export function watch<Work extends Watched>(work: Work): Work {
  watched.value = [...watched.peek(), work];
  return work;
}

/** Keeps the page's state at `loading` while the component is mounted and `isBusy`. */
export function useLoading(isBusy: boolean): void {
  useLayoutEffect(() => {
    if (!isBusy) return;
    busyViews.value += 1;
    return () => {
      busyViews.value -= 1;
    };
  }, [isBusy]);
}
