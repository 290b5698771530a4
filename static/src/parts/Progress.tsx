import type { Job } from "../api/reports";
import { cancelJob } from "../state/jobs";

/** A job under way: how far it is, what it is doing, and the way to stop it. */
export function Progress({ job }: { job: Job }) {
  return (
    <div class="job-progress">
      <progress aria-label="Progress" value={job.progress} />
      <p class="muted">
        {Math.round(100 * job.progress)}%{job.stage && ` · ${job.stage}`}
      </p>
      <button type="button" class="button" disabled={!job.id} onClick={() => cancelJob(job)}>
        Cancel
      </button>
    </div>
  );
}
