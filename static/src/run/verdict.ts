import type { RunJob } from "../api/reports";
import { runDetails } from "../state/running";

/** The last run's state in a few words, with the class that colours them. */
export function verdictOf(job: RunJob): { text: string; tone: "good" | "bad" | "muted" } {
  const isShrunken = runDetails.value.shrunken !== undefined;
  if (job.result?.matches)
    return { text: isShrunken ? "✓ Shrunken model matches" : "✓ Matches unsharded", tone: "good" };
  if (job.result) return { text: isShrunken ? "✗ Shrunken model differs" : "✗ Differs from unsharded", tone: "bad" };
  if (job.state === "failed") return { text: "Run failed", tone: "bad" };
  if (job.state === "cancelled") return { text: "Run cancelled", tone: "muted" };
  return { text: job.state === "queued" ? "Waiting for a worker…" : "Running…", tone: "muted" };
}
