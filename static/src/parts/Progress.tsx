/** Jobs under way. */

import type { Job } from "../api/reports";
import { askForToken } from "../api/token";
import { lineage } from "../state/entry";
import { cancelJob, followed, isActive, JOB_NAMES, NEEDS_TOKEN } from "../state/jobs";

/** How far a job is, what it is doing, and the way to stop it. */
export function Progress({ job }: { job: Job }) {
  return (
    <div class="job-progress">
      <progress aria-label="Progress" value={job.progress} />
      <p class="muted">
        {Math.round(100 * job.progress)}%{job.stage && ` · ${job.stage}`}{" "}
        {job.stage === NEEDS_TOKEN && (
          <button type="button" class="text-button" onClick={askForToken}>
            Enter the token
          </button>
        )}
      </p>
      <button type="button" class="button" disabled={!job.id} onClick={() => cancelJob(job)}>
        Cancel
      </button>
    </div>
  );
}

/** The server runs one job at a time, so wherever one can be started, the others are named and can be stopped. */
export function OtherJobs({ besides }: { besides: (Job | null | undefined)[] }) {
  return (
    <>
      {followed.value.map(
        ({ id, kind, title, job, lineage: owner }) =>
          job &&
          isActive(job) &&
          !besides.includes(job) && (
            <section key={id} class="callout other-job" aria-label={`Another job: a ${JOB_NAMES[kind]} of ${title}`}>
              <p>
                A {JOB_NAMES[kind]} that you started {owner === lineage.value ? "earlier" : "for "}
                {owner !== lineage.value && <strong>{title}</strong>} has not ended. The server runs one job at a time.
              </p>
              <Progress job={job} />
            </section>
          ),
      )}
    </>
  );
}
