/** The switch between workloads, with their settings. */

import { useState } from "preact/hooks";
import type { Workload } from "../api/documents";
import { Popover } from "../parts/Popover";
import { Segmented } from "../parts/Segmented";
import { Select } from "../parts/Select";
import { serves, trains, workloadOf } from "../plan/workload";
import { plan, request } from "../state/store";
import { changeWorkload, switchWorkload } from "../state/workload";

const KINDS = [
  { value: "forward", label: "Forward", title: "One forward pass" },
  { value: "train", label: "Train", title: "One training step: forward, backward and update" },
  { value: "prefill", label: "Prefill", title: "A prompt, which fills the cache" },
  { value: "decode", label: "Decode", title: "One token for each sequence, against a full cache" },
] as const;

const CACHE_TYPES = [
  ["", "as the model"],
  ["float8_e4m3fn", "FP8 (e4m3)"],
  ["float8_e5m2", "FP8 (e5m2)"],
  ["bfloat16", "bfloat16"],
  ["float16", "float16"],
  ["float32", "float32"],
] as const;

const RECOMPUTATIONS = [
  { value: "none", label: "None", title: "Save all that the backward pass reads" },
  { value: "selective", label: "Selective", title: "Save the results of matmuls and attention" },
  { value: "full", label: "Full", title: "Save only each layer's input" },
] as const;

const OPTIMIZERS = [
  { value: "adamw", label: "AdamW" },
  { value: "none", label: "None", title: "Update nothing: the gradients are outputs" },
] as const;

const LEARNERS = [
  { value: "all", label: "All weights" },
  { value: "some", label: "Some" },
  { value: "lora", label: "LoRA", title: "Adapters, which alone learn" },
] as const;

const USUAL_RANK = 16;

export function WorkloadMenu() {
  const [isTraining, isServing] = [trains(request.value), serves(request.value)];
  const kinds = plan.value?.model || isServing ? KINDS : KINDS.slice(0, 2);
  const { kind = "forward" } = workloadOf(request.value);
  return (
    <div class="workload">
      <Segmented label="Workload" options={kinds} value={kind} onChoose={switchWorkload} />
      {isTraining && (
        <Popover label="Settings">
          {(close) => <Settings key={JSON.stringify(request.value?.workload)} close={close} />}
        </Popover>
      )}
    </div>
  );
}

/** It stands beside the degrees, since it too decides how much each device holds. */
export function CacheType() {
  return (
    <Select
      label="cache"
      options={CACHE_TYPES}
      value={workloadOf(request.value).cache_dtype ?? ""}
      onChange={(chosen) => changeWorkload({ cache_dtype: CACHE_TYPES.find(([name]) => name === chosen)?.[0] || null })}
    />
  );
}

const globsOf = (text: string) => text.split(/[\s,]+/).filter(Boolean);

/** The settings take effect together, as one edit. */
function Settings({ close }: { close: () => void }) {
  const present = workloadOf(request.value);
  const [draft, setDraft] = useState({
    microbatches: String(present.microbatches),
    recompute: present.recompute,
    optimizer: present.optimizer,
    rate: String(present.learning_rate),
    learners: present.lora ? "lora" : present.trainable ? "some" : "all",
    globs: (present.lora?.targets ?? present.trainable ?? []).join(", "),
    rank: String(present.lora?.rank ?? USUAL_RANK),
  });
  const change = (changed: Partial<typeof draft>) => setDraft({ ...draft, ...changed });
  const typed = (field: "microbatches" | "rate" | "globs" | "rank") => ({
    required: true,
    value: draft[field],
    onInput: ({ currentTarget }: { currentTarget: HTMLInputElement }) => change({ [field]: currentTarget.value }),
  });

  function apply(event: Event) {
    event.preventDefault();
    const { recompute, optimizer, learners } = draft;
    const settings: Workload = {
      microbatches: Number(draft.microbatches),
      recompute,
      optimizer,
      learning_rate: Number(draft.rate),
      trainable: learners === "some" ? globsOf(draft.globs) : undefined,
      lora: learners === "lora" ? { rank: Number(draft.rank), targets: globsOf(draft.globs) } : undefined,
    };
    changeWorkload(settings);
    close();
  }

  return (
    <form class="small-panel workload-panel" onSubmit={apply}>
      <h2>One training step</h2>
      <label>
        Microbatches
        <input data-first type="number" min={1} {...typed("microbatches")} />
      </label>
      <div>
        Recompute
        <Segmented
          label="Recompute"
          options={RECOMPUTATIONS}
          value={draft.recompute}
          onChoose={(recompute) => change({ recompute })}
        />
      </div>
      <div>
        Optimizer
        <Segmented
          label="Optimizer"
          options={OPTIMIZERS}
          value={draft.optimizer}
          onChoose={(optimizer) => change({ optimizer })}
        />
      </div>
      {draft.optimizer !== "none" && (
        <label>
          Learning rate
          <input type="number" min={0} step="any" {...typed("rate")} />
        </label>
      )}
      <div>
        What learns
        <Segmented<string>
          label="What learns"
          options={LEARNERS}
          value={draft.learners}
          onChoose={(learners) => change({ learners })}
        />
      </div>
      {draft.learners !== "all" && (
        <label>
          {draft.learners === "lora" ? "Targets" : "Trainable"}
          <input
            spellcheck={false}
            pattern=".*[^\s,].*"
            title="Globs of weights, or names of modules"
            placeholder={plan.value?.model ? "q_proj, v_proj" : plan.value?.weights[0]}
            {...typed("globs")}
          />
        </label>
      )}
      {draft.learners === "lora" && (
        <label>
          Rank
          <input type="number" min={1} {...typed("rank")} />
        </label>
      )}
      <button type="submit" class="button">
        Apply
      </button>
    </form>
  );
}
