import { computed, effect, type ReadonlySignal, type Signal, signal, untracked } from "@preact/signals";
import { Problem } from "../api/client";
import { watch } from "./loading";

export interface Resource<Key, Value> {
  /** The last value that loaded, with the key it was for. It outlives failures and newer keys. */
  latest: Signal<{ key: Key; value: Value } | null>;
  /** The value for the present key, if it has arrived. */
  current: ReadonlySignal<Value | null>;
  /** Why the last attempt failed. It stays until a later one succeeds, so that messages do not flicker. */
  problem: ReadonlySignal<Problem | null>;
  pending: ReadonlySignal<boolean>;
}

/** A value loaded anew whenever `key` changes to something not null. A reply to an older key is dropped. */
export function resource<Key, Value>(
  key: ReadonlySignal<Key | null>,
  load: (key: Key, abort: AbortSignal) => Promise<Value>,
): Resource<Key, Value> {
  const latest = signal<{ key: Key; value: Value } | null>(null);
  const failure = signal<{ key: Key; problem: Problem } | null>(null);
  const isLoaded = computed(() => latest.value !== null && latest.value.key === key.value);

  effect(() => {
    const wanted = key.value;
    if (wanted === null || isLoaded.value) {
      failure.value = null;
      return;
    }
    const controller = new AbortController();
    untracked(() => load(wanted, controller.signal)).then(
      (value) => {
        if (!controller.signal.aborted) latest.value = { key: wanted, value };
      },
      (error) => {
        if (!controller.signal.aborted) failure.value = { key: wanted, problem: Problem.from(error) };
      },
    );
    return () => controller.abort();
  });

  return watch({
    latest,
    current: computed(() => (isLoaded.value ? (latest.value?.value ?? null) : null)),
    problem: computed(() => failure.value?.problem ?? null),
    pending: computed(() => key.value !== null && !isLoaded.value && failure.value?.key !== key.value),
  });
}
