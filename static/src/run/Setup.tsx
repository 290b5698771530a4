import type { Model } from "../api/documents";
import { CountField } from "../parts/CountField";
import { Segmented } from "../parts/Segmented";
import { Sentence } from "../parts/Sentence";
import { decodes } from "../plan/workload";
import {
  hasManyParameters,
  prompt,
  run,
  runPlan,
  shouldShrink,
  shrinking,
  steps,
  takesSteps,
  tokens,
} from "../state/running";
import { editRequest, plan, request } from "../state/store";

const ENGINES = [
  { value: "local", label: "One process", title: "Every device of the mesh in one process" },
  { value: "mpi", label: "MPI ranks", title: "One MPI process for each device, on the server" },
];

const inWords = new Intl.NumberFormat("en", {
  notation: "compact",
  compactDisplay: "long",
  maximumSignificantDigits: 3,
});

/** What to run and how, with the buttons that start it. */
export function Setup({ hasRun }: { hasRun: boolean }) {
  const model = plan.value?.model;
  const start = (isShrunken: boolean) => (event: Event) => {
    event.preventDefault();
    if ((event.currentTarget as Element).closest("form")?.reportValidity()) runPlan({ isShrunken });
  };
  // Enter in the steps takes the first offer. In the prompt it needs the real model, whose tokenizer reads it.
  function onKeyDown(event: KeyboardEvent) {
    if (event.key === "Enter" && (event.target as Element).matches('[type="number"]')) start(shouldShrink.value)(event);
  }
  return (
    <form class="run-setup" onSubmit={start(false)} onKeyDown={onKeyDown}>
      {model && shouldShrink.value && !hasRun && <Offer model={model} />}
      {model?.takes_prompt && (
        <label class="field prompt">
          <span class="muted">Prompt</span>
          <input
            placeholder="Text to continue. Without it, the tokens are random."
            value={prompt.value}
            onInput={(event) => {
              prompt.value = event.currentTarget.value;
            }}
          />
        </label>
      )}
      {takesSteps.value && <CountField before="Steps" after="on the same batch" value={steps.value} target={steps} />}
      {decodes(request.value) && (
        <label class="field">
          <span class="muted">New tokens</span>
          <input
            type="number"
            min={1}
            placeholder="up to 16"
            defaultValue={tokens.value ?? ""}
            onInput={({ currentTarget }) => {
              if (currentTarget.validity.valid) tokens.value = currentTarget.valueAsNumber || null;
            }}
          />
        </label>
      )}
      <div class="actions">
        {model && (shouldShrink.value || run.value?.job.state === "failed") && (
          <button type="button" class={hasRun ? "button" : "button primary"} onClick={start(true)}>
            Run a shrunken model
          </button>
        )}
        <button type="submit" class={hasRun || shouldShrink.value ? "button" : "button primary"}>
          {shouldShrink.value ? "Run at full size" : hasRun ? "Run again" : "Run this plan"}
        </button>
        <span class="spacer" />
        <div class="field">
          <span class="muted">Engine</span>
          <Segmented
            label="Engine"
            options={ENGINES}
            value={request.value?.engine ?? "local"}
            onChoose={(engine) => editRequest({ engine })}
          />
        </div>
      </div>
    </form>
  );
}

function Offer({ model }: { model: Model }) {
  const weights = model.has_weights ? ", which may not fit the server's memory" : " and no weights";
  const size = `This model has ${inWords.format(model.parameters)} parameters${weights}`;
  return (
    <div class="callout">
      <p>
        <strong>
          {hasManyParameters.value ? size : "This step is a great deal of work for the server"}. A stand-in can check
          its plan:
        </strong>
      </p>
      <p>
        <Sentence text={model.shrunken.message} />
      </p>
      <button type="button" class="text-button" onClick={() => editRequest(shrinking())}>
        Explore the shrunken model
      </button>
    </div>
  );
}
