/** The run of the present plan. */

import { batch, computed } from "@preact/signals";
import type { PlanRequest } from "../api/documents";
import type { RunReport } from "../api/reports";
import { subjectOf } from "../api/wire";
import { decodes, trains, workloadOf } from "../plan/workload";
import { answering, isActive, jobsOfKind, startJob } from "./jobs";
import { detail, pane, plan, request, settledPlan, tab } from "./store";
import { isText } from "./view";

/** Above these numbers of parameters, Run offers the shrunken model first. */
const MOST_RANDOM_PARAMETERS = 2e7;
const MOST_STORED_PARAMETERS = 1e9;
/** And above these, over all devices, since a small model may be given a cluster's batch. */
const MOST_FLOPS = 1e12;
const MOST_BYTES = 2 ** 33;

export const prompt = detail("run.prompt", "", isText);

const USUAL_STEPS = 5;
export const steps = detail("run.steps", USUAL_STEPS, (stored) => Number.isSafeInteger(stored) && Number(stored) >= 1);
/** New tokens of decoding. Without a number, the server makes a few that fit. */
export const tokens = detail<number | null>(
  "run.tokens",
  null,
  (stored) => Number.isSafeInteger(stored) && Number(stored) >= 1,
);
/** Without an optimizer, every step would be the same. */
export const takesSteps = computed(() => trains(request.value) && workloadOf(request.value).optimizer !== "none");

/** What a run had besides its request: its prompt, and the description of a shrunken model that stood in. */
interface RunDetails {
  prompt?: string;
  shrunken?: string;
}

const runs = jobsOfKind<RunReport, RunDetails>("run");

/** A verdict holds only for the request that was run. The hardware profile changes predictions, not results. */
const subject = computed(() => subjectOf(request.value, ["hardware"]));

/** The run of the request as it stands. */
export const run = computed(() => answering(runs.value, subject.value) ?? null);

export const runDetails = computed(() => run.value?.context ?? {});
export const isRunning = computed(() => run.value !== null && isActive(run.value.job));
/** Whether this program has been run, but not as it stands. */
export const isRunStale = computed(() => runs.value.length > 0 && !run.value);

export const hasManyParameters = computed(() => {
  const model = plan.value?.model;
  return Boolean(model && model.parameters > (model.has_weights ? MOST_STORED_PARAMETERS : MOST_RANDOM_PARAMETERS));
});

export const shouldShrink = computed(() => {
  const devices = plan.value?.model ? plan.value.per_device : [];
  const sum = (field: "flops" | "peak_bytes") => devices.reduce((total, device) => total + device[field], 0);
  return hasManyParameters.value || sum("flops") > MOST_FLOPS || sum("peak_bytes") > MOST_BYTES;
});

/** The edit that puts the shrunken model in the real one's place. */
export function shrinking(): Partial<PlanRequest> {
  const shrunken = plan.value?.model?.shrunken;
  if (!shrunken) return {};
  const { program, dims, parallel = request.value?.parallel, workload = request.value?.workload } = shrunken;
  return { program, dims: Object.entries(dims), parallel, workload };
}

/** Show the Run view, and start a run. Of a large model, the user has to choose the size first, unless it `mayShrink`. */
export async function startRun({ mayShrink = false } = {}): Promise<void> {
  batch(() => {
    tab.value = "run";
    pane.value = "view";
  });
  // Only its plan says how large a model is.
  const asked = request.value;
  await settledPlan();
  if (request.value === asked && (mayShrink || !shouldShrink.value)) await runPlan({ isShrunken: shouldShrink.value });
}

export async function runPlan({ isShrunken }: { isShrunken: boolean }): Promise<void> {
  const started = request.value;
  if (!started || isRunning.value) return;
  const model = plan.value?.model;
  const text = model?.takes_prompt && !isShrunken && prompt.value ? prompt.value : undefined;
  await startJob<RunDetails>({
    kind: "run",
    request: isShrunken ? { ...started, ...shrinking() } : started,
    fields: { prompt: text, steps: takesSteps.value ? steps.value : (decodes(started) && tokens.value) || undefined },
    subject: subject.value,
    context: { prompt: text, shrunken: isShrunken ? model?.shrunken.message : undefined },
  });
}
