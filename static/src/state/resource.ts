import { batch, computed, effect, type ReadonlySignal, type Signal, signal, untracked } from "@preact/signals";
import { Problem } from "../api/client";
import { token } from "../api/token";
import { watch } from "./loading";

export interface Resource<Key, Value> {
  /** The last value that loaded, with the key it was for. It outlives failures and newer keys. */
  latest: Signal<{ key: Key; value: Value } | null>;
  /** The value for the present key, if it has arrived. */
  current: ReadonlySignal<Value | null>;
  /** Why the last attempt failed. It stays until a later one succeeds, so that messages do not flicker. */
  problem: ReadonlySignal<Problem | null>;
  pending: ReadonlySignal<boolean>;
  retry: () => void;
}

/**
 * A value loaded anew whenever `key` changes to something not null. A reply to an older key is dropped.
 * A load that failed for want of the token is tried again once there is one.
 */
export function resource<Key, Value>(
  key: ReadonlySignal<Key | null>,
  load: (key: Key, abort: AbortSignal) => Promise<Value>,
): Resource<Key, Value> {
  const latest = signal<{ key: Key; value: Value } | null>(null);
  const failure = signal<{ key: Key; problem: Problem } | null>(null);
  const isLoaded = computed(() => latest.value !== null && latest.value.key === key.value);
  const attempts = signal(0);
  const retry = () => {
    batch(() => {
      failure.value = null;
      attempts.value = attempts.peek() + 1;
    });
  };

  effect(() => {
    if (token.value && failure.peek()?.problem.needsToken) retry();
  });

  effect(() => {
    const [wanted] = [key.value, attempts.value];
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
    retry,
    current: computed(() => (isLoaded.value ? (latest.value?.value ?? null) : null)),
    problem: computed(() => failure.value?.problem ?? null),
    pending: computed(() => key.value !== null && !isLoaded.value && failure.value?.key !== key.value),
  });
}

/** Resolves once the value has loaded or has failed to. */
export function settled({ pending }: Pick<Resource<unknown, unknown>, "pending">): Promise<void> {
  return new Promise((resolve) => {
    effect(function () {
      if (pending.value) return;
      resolve();
      this.dispose();
    });
  });
}
