/** The run of the present plan. */

import { batch, computed, signal } from "@preact/signals";
import type { PlanRequest } from "../api/documents";
import type { RunReport } from "../api/reports";
import { api } from "../api/routes";
import { follow, isActive } from "./jobs";
import { detail, pane, plan, request, run, tab } from "./store";
import { isText } from "./view";

/** Above these numbers of parameters, Run offers the shrunken model first. */
const MOST_RANDOM_PARAMETERS = 2e7;
const MOST_STORED_PARAMETERS = 1e9;

export const prompt = detail("run.prompt", "", isText);

/** What the last run had besides its request: its prompt, and the description of a shrunken model that stood in. */
export const runDetails = signal<{ prompt?: string; shrunken?: string }>({});

export const isRunning = computed(() => run.value !== null && isActive(run.value.job));

/** A verdict holds only for the request that was run. The hardware profile changes predictions, not results. */
export const isRunStale = computed(() => {
  const [ran, present] = [run.value?.request, request.value].map((it) => JSON.stringify({ ...it, hardware: null }));
  return ran !== present;
});

export const shouldShrink = computed(() => {
  const model = plan.value?.model;
  return Boolean(model && model.parameters > (model.has_weights ? MOST_STORED_PARAMETERS : MOST_RANDOM_PARAMETERS));
});

/** The edit that puts the shrunken model in the real one's place. */
export function shrinking(): Partial<PlanRequest> {
  const shrunken = plan.value?.model?.shrunken;
  return shrunken ? { program: shrunken.program, dims: Object.entries(shrunken.dims) } : {};
}

/** Show the Run view, and start a run unless the user has to choose its size first. */
export async function startRun(): Promise<void> {
  batch(() => {
    tab.value = "run";
    pane.value = "view";
  });
  if (!shouldShrink.value) await runPlan({ isShrunken: false });
}

export async function runPlan({ isShrunken }: { isShrunken: boolean }): Promise<void> {
  const started = request.value;
  if (!started || isRunning.value) return;
  const model = plan.value?.model;
  const text = model?.takes_prompt && !isShrunken && prompt.value ? prompt.value : undefined;
  runDetails.value = { prompt: text, shrunken: isShrunken ? model?.shrunken.message : undefined };
  await follow<RunReport>(
    () => api.startJob("run", isShrunken ? { ...started, ...shrinking() } : started, { prompt: text }),
    (job) => {
      run.value = { request: started, job };
    },
  );
}
