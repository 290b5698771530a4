/** The search for a plan: what is asked, what was found, and loading it. */

import { batch, computed } from "@preact/signals";
import type { Pairs, Parallel } from "../api/documents";
import type { FoundPlan, SearchReport } from "../api/reports";
import { subjectOf } from "../api/wire";
import { parseBytes } from "../format";
import { withoutDegrees } from "../plan/degrees";
import { deviceCount, isApplied, type Layout, meshAxes, rules } from "../state/editing";
import { answering, isActive, jobsOfKind, startJob } from "../state/jobs";
import { detail, details, editRequest, pane, request, tab } from "../state/store";
import { isText } from "../state/view";

const USUAL_DEVICES = 8;

const isFlag = (stored: unknown) => typeof stored === "boolean";
export const isCount = (stored: unknown) => Number.isSafeInteger(stored) && Number(stored) >= 1;

/** As it was typed. Empty means the hardware's memory. */
export const memoryLimit = detail("find.memoryLimit", "", isText);
export const timeLimit = detail("find.timeLimit", 60, isCount);
export const keepsRules = detail("find.keepsRules", true, isFlag);
export const chosenAnyMesh = detail<boolean | null>("find.anyMesh", null, isFlag);
export const chosenDevices = detail<number | null>("find.devices", null, isCount);

/** For a language model. A link from before there was a choice shows the search whose question it holds. */
export const chosenRules = detail<boolean | null>("find.rules", null, isFlag);
export const findsRules = computed(
  () => chosenRules.value ?? Object.keys(details.value).some((key) => key.startsWith("find.")),
);

/** One device leaves nothing to choose, so the search then starts on any mesh. */
export const isAnyMesh = computed(() => chosenAnyMesh.value ?? deviceCount(meshAxes.value) === 1);
export const devices = computed(() => {
  const present = deviceCount(meshAxes.value) * (request.value?.parallel?.pp ?? 1);
  return chosenDevices.value ?? (present > 1 ? present : USUAL_DEVICES);
});

/** What a search started from. */
interface Start {
  keptRules: Pairs<string>;
  parallel?: Parallel;
}

const searches = jobsOfKind<SearchReport, Start>("search");

/** Under degrees, a search finds only the rules that come after theirs. */
const layoutOf = ({ mesh, shard }: FoundPlan, parallel: Parallel | undefined): Layout =>
  parallel ? { parallel, shard } : { mesh, shard };

/** For rules that a search wrote, the user's own behind them. Keeping all would leave the next search nothing to decide. */
export const ownRules = computed(
  () =>
    searches.value.findLast(({ job, context }) =>
      job.result?.points.some((found) => isApplied(layoutOf(found, context.parallel))),
    )?.context.keptRules ?? rules.value,
);
export const keptRules = computed(() => (keepsRules.value && !isAnyMesh.value ? ownRules.value : []));

/** Undefined for the hardware's memory, and null while the text is no size. */
const limit = computed(() => (memoryLimit.value.trim() ? parseBytes(memoryLimit.value) : undefined));

/** The request to search. Choosing the mesh sets the degrees aside, as it does the rules. */
const asked = computed(
  () =>
    request.value && {
      ...request.value,
      ...(isAnyMesh.value && withoutDegrees(request.value)),
      shard: keptRules.value,
    },
);

/** The whole question, but for the time allowed. Loading one of its answers leaves it as it is. */
const subject = computed(() =>
  subjectOf(asked.value && { ...asked.value, mesh: isAnyMesh.value ? [] : meshAxes.value }, ["strategies", "engine"], {
    devices: isAnyMesh.value && devices.value,
    limit: limit.value,
  }),
);

/** The search for the question as it stands. */
export const search = computed(() => answering(searches.value, subject.value)?.job ?? null);
export const activeJob = computed(() => (search.value && isActive(search.value) ? search.value : null));
/** Whether there are results for this program, but only to another question. */
export const isStale = computed(() => !search.value && searches.value.some(({ job }) => job.result));

const layouts = computed(
  () => search.value?.result?.points.map((found) => layoutOf(found, asked.value?.parallel)) ?? [],
);
/** Which of the plans found is the one on screen, or -1. */
export const loadedIndex = computed(() => layouts.value.findIndex(isApplied));

export function showFinder(): void {
  batch(() => {
    tab.value = "find";
    pane.value = "view";
  });
}

export function showLayoutFinder(): void {
  chosenRules.value = false;
  showFinder();
}

export function startSearch(): void {
  const present = asked.value;
  if (!present || activeJob.value || limit.value === null) return;
  // A plan that is loaded has more than one device, which must not turn the question to "This mesh".
  if (isAnyMesh.value) chosenAnyMesh.value = true;
  startJob({
    kind: "search",
    request: present,
    fields: {
      memory_limit: limit.value,
      devices: isAnyMesh.value ? devices.value : undefined,
      time_limit: timeLimit.value,
    },
    subject: subject.value,
    context: { keptRules: keptRules.value, parallel: present.parallel },
  });
}

/** Put a plan that was found on screen, as one edit. */
export function loadFound(index: number): void {
  const found = layouts.value[index];
  if (found && !isApplied(found)) editRequest({ parallel: undefined, dims: asked.value?.dims, ...found });
}
