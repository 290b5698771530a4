/** The layouts that were found, and the ways on from one of them. */

import { batch, computed } from "@preact/signals";
import type { Parallel, PlanRequest } from "../../api/documents";
import type { FoundLayout, LayoutsReport } from "../../api/reports";
import { api } from "../../api/routes";
import { subjectOf } from "../../api/wire";
import { chosen } from "../../compare/baseline";
import { LAUNCHERS, shownFormat, suits } from "../../export/formats";
import { formatDegrees, plainDegrees, withoutTraining } from "../../plan/degrees";
import { plainWorkload } from "../../plan/workload";
import { answering, isActive, jobsOfKind, startJob } from "../../state/jobs";
import { startRun } from "../../state/running";
import { editRequest, request, tab } from "../../state/store";
import * as question from "./question";

const jobs = jobsOfKind<LayoutsReport>("layouts");
const subject = computed(() => subjectOf(question.asked.value, ["strategies", "engine"], question.fields.value));

/** The job for the question as it stands. */
export const ranking = computed(() => answering(jobs.value, subject.value)?.job ?? null);
export const activeJob = computed(() => (ranking.value && isActive(ranking.value) ? ranking.value : null));
/** Whether there are results for this model, but only to another question. */
export const isStale = computed(() => !ranking.value && jobs.value.some(({ job }) => job.result));

export function startRanking(): void {
  const [asked, parallel] = [question.asked.value, request.value?.parallel];
  if (!asked || activeJob.value) return;
  startJob({
    kind: "layouts",
    // Of the present degrees, the search reads only how unevenly the experts are loaded.
    request: { ...asked, parallel: parallel?.imbalance ? withoutTraining(parallel) : undefined },
    fields: question.fields.value,
    subject: subject.value,
    context: null,
  });
}

/** What a layout decides, in the page's form. */
export function editOf({ request: { dims, workload, parallel } }: FoundLayout) {
  return {
    mesh: undefined,
    shard: undefined,
    dims: Object.entries(dims as Record<string, number>),
    workload: plainWorkload(workload as PlanRequest["workload"]),
    parallel: plainDegrees(parallel as Parallel),
  };
}

export const nameOf = (row: FoundLayout) => formatDegrees(editOf(row).parallel ?? {}) || "one device";

const requests = computed(() => {
  const present = request.value;
  return (present && ranking.value?.result?.layouts.map((row): PlanRequest => ({ ...present, ...editOf(row) }))) ?? [];
});

/** Which row is the plan on screen, or -1. */
export const loadedLayout = computed(() => {
  const present = subjectOf(request.value, []);
  return requests.value.findIndex((each) => subjectOf(each, []) === present);
});

/** Put a row on screen, as one edit. */
export function loadLayout(index: number): void {
  const wanted = requests.value[index];
  if (!wanted || index === loadedLayout.value) return;
  const count = question.devices.value;
  batch(() => {
    editRequest(wanted);
    // A layout for one device has no degrees to tell that by.
    if (question.devices.value !== count) question.devices.value = count;
  });
}

export function exploreLayout(index: number): void {
  batch(() => {
    loadLayout(index);
    tab.value = "graph";
  });
}

export function checkLayout(index: number): void {
  loadLayout(index);
  startRun({ mayShrink: true });
}

export function launchLayout(index: number): void {
  batch(() => {
    loadLayout(index);
    showLaunch();
  });
}

/** Of the plan on screen. With no framework chosen, the dialog turns to the second if only that one runs it. */
export async function showLaunch(): Promise<void> {
  const wanted = request.value;
  const suited = wanted ? LAUNCHERS.filter((launcher) => suits(launcher, wanted)).map(({ id }) => id) : [];
  const [first, second] = suited;
  const framework = suited.find((id) => id === question.framework.value);
  if (!wanted || !first) return;
  shownFormat.value = framework ?? first;
  if (framework || !second) return;
  const runs = (id: string) =>
    api.checkLaunch(wanted, id).then(
      ({ refusal }) => !refusal,
      () => false, // the dialog asks the same, and reports what went wrong
    );
  if (!(await runs(first)) && (await runs(second)) && shownFormat.value === first) shownFormat.value = second;
}

/** The row that another is compared with: the one on screen, or else the best of the rest. */
export function rivalOf(index: number): number {
  const loaded = loadedLayout.value;
  return loaded >= 0 && loaded !== index ? loaded : index === 0 ? 1 : 0;
}

export function compareLayout(index: number): void {
  const rival = rivalOf(index);
  const [row, pinned] = [ranking.value?.result?.layouts[rival], requests.value[rival]];
  if (!row || !pinned) return;
  batch(() => {
    chosen.value = { title: `Layout ${rival + 1}: ${nameOf(row)}`, request: pinned };
    loadLayout(index);
    tab.value = "compare";
  });
}
