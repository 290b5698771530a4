/** The jobs that this browser started, whatever their kind. They are followed through reloads and in new tabs. */

import { computed, effect, signal } from "@preact/signals";
import { Problem, pause, withToken } from "../api/client";
import type { PlanRequest } from "../api/documents";
import type { Job, JobKind } from "../api/reports";
import { api } from "../api/routes";
import { token } from "../api/token";
import { inPageWords } from "../api/wording";
import { database, type JobRecord, newId } from "./database";
import { lineage } from "./entry";
import { activityProblem, reportProblem, title } from "./store";

const POLL_MS = 250;
const MAX_ENDED = 40;

export const JOB_NAMES: Record<JobKind, string> = {
  run: "run",
  time: "timing job",
  tune: "tuning job",
  search: "search",
  layouts: "search for layouts",
  calibrate: "calibration",
};
export const NEEDS_TOKEN = "Following it needs the server's token.";

export interface Followed<Result = unknown, Context = unknown> extends JobRecord<Context> {
  /** Null for a job that had ended before this page loaded, until the server has described it. */
  job: Job<Result> | null;
}

export type Known<Result, Context> = Followed<Result, Context> & { job: Job<Result> };

/** Oldest first. */
export const followed = signal<Followed[]>([]);

export const isActive = ({ state }: Job) => state === "queued" || state === "running";

/** What stands for a job until the server has described it. */
function awaitedJob(id = ""): Job {
  return { id, state: "queued", progress: 0, stage: null, result: null, error: null };
}

/** The jobs of one kind that were started for the program on screen, oldest first. */
export const jobsOfKind = <Result, Context = null>(kind: JobKind) =>
  computed(
    () =>
      followed.value.filter((it) => it.job && it.kind === kind && it.lineage === lineage.value) as Known<
        Result,
        Context
      >[],
  );

/** The latest of these jobs that answers just this question. */
export const answering = <Each extends Followed>(jobs: Each[], subject: string | null) =>
  jobs.findLast((it) => it.subject === subject);

interface Order<Context> {
  kind: JobKind;
  /** A calibration has none. */
  request?: PlanRequest;
  /** The fields of the job's kind. */
  fields: object;
  subject: string;
  context: Context;
}

/** Start a job and follow it. One that the server refuses has failed. One that never reached the queue was not started. */
export async function startJob<Context>(order: Order<Context>): Promise<void> {
  const { kind, request, fields, subject, context } = order;
  const started = { kind, subject, context, lineage: lineage.value ?? "", title: title.value, startedAt: Date.now() };
  const interimId = newId();
  activityProblem.value = null;
  followed.value = [...followed.value, { ...started, id: interimId, job: awaitedJob() }];
  try {
    const job = await withToken(() => api.startJob(kind, request, fields));
    await keepRecord({ ...started, id: job.id });
    update(interimId, { id: job.id, job });
    await pause(POLL_MS);
    watch(job.id);
  } catch (error) {
    const problem = Problem.from(error);
    if (problem.needsToken || problem.isTransient) {
      followed.value = followed.value.filter(({ id }) => id !== interimId);
      const message = `The ${JOB_NAMES[kind]} was not started. ${problem.message}`;
      reportProblem(new Problem(message, { ...problem }), () => startJob(order));
    } else {
      update(interimId, { job: { ...awaitedJob(), state: "failed", error: inPageWords(problem.message) } });
    }
  }
}

export function cancelJob(job: Job): void {
  withToken(() => api.cancelJob(job.id)).catch((error) => reportProblem(error, () => cancelJob(job)));
}

/** Follow the jobs that were under way, and read those that had ended once their program is on screen. */
export async function resumeJobs(): Promise<void> {
  const records = await database()
    .then((opened) => opened.getAll("jobs"))
    .catch(() => []);
  records.sort((a, b) => a.startedAt - b.startedAt);
  followed.value = records.map((record) => ({ ...record, job: record.endedAt ? null : awaitedJob(record.id) }));
  for (const { id } of records.filter(({ endedAt }) => endedAt).slice(0, -MAX_ENDED)) drop(id);

  const unread = new Set(records.map(({ id }) => id));
  effect(() => {
    const present = lineage.value;
    for (const { id, endedAt, lineage } of followed.peek()) {
      if ((!endedAt || lineage === present) && unread.delete(id)) watch(id);
    }
  });
}

/** The job goes on when the server is busy or a question is broken off, as it is by the network or by a reload. */
async function watch(id: string): Promise<void> {
  for (let known = find(id); known; known = find(id)) {
    const { job: before, ...record } = known;
    try {
      const job = await api.job(id);
      const endedAt = isActive(job) ? undefined : (record.endedAt ?? Date.now());
      if (endedAt !== record.endedAt) await keepRecord({ ...record, endedAt });
      update(id, { job: { ...job, error: job.error && inPageWords(job.error) }, endedAt });
      if (endedAt) return;
      await pause(POLL_MS);
    } catch (error) {
      const { needsToken, isTransient, message } = Problem.from(error);
      if (!needsToken && !isTransient) {
        // The server keeps only its latest jobs. That is news only if this page saw the job under way.
        return drop(id, before?.stage ? { ...before, state: "failed", error: message } : undefined);
      }
      if (before) update(id, { job: { ...before, stage: needsToken ? NEEDS_TOKEN : "Waiting for the server" } });
      do await pause(4 * POLL_MS);
      while (needsToken && !token.peek());
    }
  }
}

const find = (id: string) => followed.peek().find((it) => it.id === id);

function update(id: string, change: Partial<Followed>): void {
  followed.value = followed.peek().map((it) => (it.id === id ? { ...it, ...change } : it));
}

/** Where storage is full or refused, a job is followed for as long as the page lasts. */
const keepRecord = (record: JobRecord) =>
  database()
    .then((opened) => opened.put("jobs", record))
    .catch(() => undefined);

/** Forget a job, or all but its `lastWord`. */
function drop(id: string, lastWord?: Job): void {
  if (lastWord) update(id, { job: lastWord });
  else followed.value = followed.peek().filter((it) => it.id !== id);
  database()
    .then((opened) => opened.delete("jobs", id))
    .catch(() => undefined);
}
