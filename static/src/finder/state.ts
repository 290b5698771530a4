/** The search for a plan: what is asked, what was found, and loading it. */

import { batch, computed, signal } from "@preact/signals";
import type { Pairs, PlanRequest } from "../api/documents";
import type { Job, SearchReport } from "../api/reports";
import { api } from "../api/routes";
import { toWire } from "../api/wire";
import { parseBytes } from "../format";
import { deviceCount, isApplied, meshAxes, rules } from "../state/editing";
import { follow, isActive } from "../state/jobs";
import { detail, editRequest, opening, pane, request, tab } from "../state/store";
import { isText } from "../state/view";

const USUAL_DEVICES = 8;

const isFlag = (stored: unknown) => typeof stored === "boolean";
const isCount = (stored: unknown) => Number.isSafeInteger(stored) && Number(stored) >= 1;

/** As it was typed. Empty means the hardware's memory. */
export const memoryLimit = detail("find.memoryLimit", "", isText);
export const timeLimit = detail("find.timeLimit", 60, isCount);
export const keepsRules = detail("find.keepsRules", true, isFlag);
export const chosenAnyMesh = detail<boolean | null>("find.anyMesh", null, isFlag);
export const chosenDevices = detail<number | null>("find.devices", null, isCount);

/** One device leaves nothing to choose, so the search then starts on any mesh. */
export const isAnyMesh = computed(() => chosenAnyMesh.value ?? deviceCount(meshAxes.value) === 1);
export const devices = computed(() => {
  const present = deviceCount(meshAxes.value);
  return chosenDevices.value ?? (present > 1 ? present : USUAL_DEVICES);
});

interface Search {
  opening: number;
  subject: string;
  keptRules: Pairs<string>;
  isAnyMesh: boolean;
  job: Job<SearchReport>;
}

/** All of a request that a found plan's figures depend on. */
const subjectOf = (asked: PlanRequest) =>
  JSON.stringify(toWire({ ...asked, mesh: [], shard: [], strategies: {}, engine: undefined }));

const latest = signal<Search | null>(null);

/** The last search for this program. */
export const search = computed(() => (latest.value?.opening === opening.value ? latest.value : null));
/** The job under way, which may be for a program that was open before. */
export const activeJob = computed(() => (latest.value && isActive(latest.value.job) ? latest.value.job : null));
export const isStale = computed(() => request.value !== null && search.value?.subject !== subjectOf(request.value));

const points = computed(() => search.value?.job.result?.points ?? []);
/** Which of the plans found is the one on screen, or -1. */
export const loadedIndex = computed(() => points.value.findIndex(isApplied));

/** For rules that a search wrote, the user's own behind them. Keeping all would leave the next search nothing to decide. */
const rulesBehind = new WeakMap<Pairs<string>, Pairs<string>>();
export const ownRules = computed(() => rulesBehind.get(rules.value) ?? rules.value);

export function showFinder(): void {
  batch(() => {
    tab.value = "find";
    pane.value = "view";
  });
}

export function startSearch(): void {
  const present = request.value;
  const limit = memoryLimit.value.trim() ? parseBytes(memoryLimit.value) : undefined;
  if (!present || activeJob.value || limit === null) return;
  const keptRules = keepsRules.value && !isAnyMesh.value ? ownRules.value : [];
  const started = { opening: opening.value, subject: subjectOf(present), keptRules, isAnyMesh: isAnyMesh.value };
  const fields = {
    memory_limit: limit,
    devices: isAnyMesh.value ? devices.value : undefined,
    time_limit: timeLimit.value,
  };
  follow<SearchReport>(
    () => api.startJob("search", { ...present, shard: keptRules }, fields),
    (job) => {
      latest.value = { ...started, job };
    },
  );
}

/** Put a plan that was found on screen, as one edit. */
export function loadFound(index: number): void {
  const found = points.value[index];
  if (!found || isApplied(found)) return;
  rulesBehind.set(found.shard, search.value?.keptRules ?? []);
  editRequest({ mesh: found.mesh, shard: found.shard });
}
