import { useState } from "preact/hooks";
import type { Pairs } from "../../api/documents";
import { formatAmount, HARDWARE_NAMES } from "../../format";
import { OtherJobs, Progress } from "../../parts/Progress";
import { hubTitleOf } from "../../state/opening";
import { editRequest, request, title } from "../../state/store";
import { ChoiceField, Labelled, NumberField } from "./Fields";
import * as question from "./question";
import { activeJob, startRanking } from "./ranking";

const WORKLOADS: Pairs<string> = [
  ["train", "Train"],
  ["decode", "Serve: decode"],
  ["prefill", "Serve: prefill"],
];

/** The model, the work and the cluster, with the button that starts the search. */
export function LayoutQuestion() {
  const [job, kind, hardware] = [activeJob.value, question.kind.value, request.value?.hardware ?? "h100"];
  const [isFromHub, setFromHub] = useState(false);
  const isCustom = typeof hardware !== "string";
  function submit(event: Event) {
    event.preventDefault();
    startRanking();
  }
  return (
    <section class="card" aria-label="Find a layout">
      <h2>How should this model run?</h2>
      {isFromHub && <HubForm />}
      <form class="layout-form" onSubmit={submit}>
        <div class="labelled-fields">
          <ModelField isFromHub={isFromHub} setFromHub={setFromHub} />
          <ChoiceField
            label="Work"
            options={WORKLOADS}
            value={kind}
            onChoose={(chosen) => {
              question.kind.value = question.KINDS.find((each) => each === chosen) ?? kind;
            }}
          />
          <ChoiceField
            label="Device"
            options={isCustom ? [["custom", "Custom"], ...HARDWARE_NAMES] : [...HARDWARE_NAMES]}
            value={isCustom ? "custom" : hardware}
            onChoose={(hardware) => editRequest({ hardware })}
          />
          <NumberField label="How many" target={question.devices} />
          <NumberField label={kind === "decode" ? "Context, tokens" : "Sequence, tokens"} target={question.length} />
          {kind === "train" && <NumberField label="Batch, sequences" target={question.batch} />}
          {kind !== "train" && (
            <NumberField label="First token, ms" placeholder="No limit" target={question.firstTokenMs} />
          )}
          {kind === "decode" && <NumberField label="Each token, ms" placeholder="No limit" target={question.tokenMs} />}
          <ChoiceField
            label="Framework"
            options={[["", "Any"], ...question.launchers.value.map(({ id, name }) => [id, name] as const)]}
            value={question.framework.value ?? ""}
            onChoose={(id) => {
              question.chosenFramework.value = id;
            }}
          />
        </div>
        <div class="actions">
          <p class="hint spacer">
            {kind === "train"
              ? `It tries the degrees, ZeRO, microbatches and recomputation, at ${formatAmount(question.batch.value * question.length.value)} tokens a step.`
              : "It tries the degrees, and chooses the batch."}
          </p>
          {/* Not `disabled`, which would drop the keyboard's focus. */}
          <button type="submit" class={job ? "button" : "button primary"} aria-disabled={job !== null}>
            Find layouts
          </button>
        </div>
      </form>
      {job && <Progress job={job} />}
      <OtherJobs besides={[job]} />
    </section>
  );
}

function ModelField({ isFromHub, setFromHub }: { isFromHub: boolean; setFromHub: (isFromHub: boolean) => void }) {
  const known = question.knownModels.value;
  const config = JSON.stringify(request.value?.program.config);
  const present = known.find((example) => JSON.stringify(example.request.program.config) === config);
  function choose(chosen: string) {
    setFromHub(chosen === "hub");
    const example = known.find(({ name }) => name === chosen);
    if (example && example !== present) question.askOfExample(example);
  }
  const options: Pairs<string> = [
    ...(present ? [] : [["own", title.value] as const]),
    ...known.map(({ name, model }) => [name, model ?? name] as const),
    ["hub", "From the hub…"],
  ];
  return (
    <ChoiceField
      label="Model"
      options={options}
      value={isFromHub ? "hub" : (present?.name ?? "own")}
      onChoose={choose}
    />
  );
}

function HubForm() {
  const [text, setText] = useState("");
  function submit(event: Event) {
    event.preventDefault();
    question.askOf(hubTitleOf(text), { program: { hub: text.trim() } });
  }
  return (
    <form class="hub-form" onSubmit={submit}>
      <Labelled label="The model's id on the Hugging Face hub">
        <input
          placeholder="owner/model"
          required
          spellcheck={false}
          value={text}
          onInput={(event) => setText(event.currentTarget.value)}
        />
      </Labelled>
      <button type="submit" class="button">
        Fetch
      </button>
      <p class="hint">Or drop its config.json anywhere on the page.</p>
    </form>
  );
}
