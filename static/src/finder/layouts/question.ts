/** What is asked about a language model. It is a draft: the plan on screen changes only when an answer is loaded. */

import { computed } from "@preact/signals";
import type { Example, PlanRequest } from "../../api/documents";
import { LAUNCHERS, suits } from "../../export/formats";
import { degreeSizes } from "../../plan/degrees";
import { plainWorkload, serves, trains, workloadOf } from "../../plan/workload";
import { deviceCount } from "../../state/editing";
import { openToFind, requestOf } from "../../state/opening";
import { detail, details, examples, request } from "../../state/store";
import { fieldsOf, isText } from "../../state/view";
import { isCount } from "../state";

const USUAL = { devices: 8, batch: 256, length: 2048 };
const INVITED = { example: "llama_70b", question: { kind: "train", devices: 64, batch: 256, length: 8192 } } as const;

export const KINDS = ["train", "prefill", "decode"] as const;

interface Question {
  kind: (typeof KINDS)[number];
  devices: number;
  batch: number;
  length: number;
}

/** What a request suggests asking. */
function questionOf(given: PlanRequest | null): Question {
  const dims = new Map(given?.dims);
  const devices = deviceCount(given?.parallel ? degreeSizes(given.parallel) : (given?.mesh ?? []));
  return {
    kind: KINDS.find((kind) => kind === workloadOf(given).kind) ?? "train",
    devices: devices > 1 || given?.parallel ? devices : USUAL.devices,
    batch: (trains(given) && dims.get("batch")) || USUAL.batch,
    length: dims.get("seq") ?? dims.get("context") ?? USUAL.length,
  };
}

const suggested = computed(() => questionOf(request.value));

/** A choice holds until the request suggests something new, as it does after an edit in the top bar. */
function part<Name extends keyof Question>(name: Name, isValid: (stored: unknown) => boolean) {
  type Choice = { chosen: Question[Name]; over: unknown };
  const stored = detail<Choice | null>(`layouts.${name}`, null, (it) => isValid(fieldsOf(it).chosen));
  return {
    get value(): Question[Name] {
      const choice = stored.value;
      return choice && choice.over === suggested.value[name] ? choice.chosen : suggested.value[name];
    },
    set value(chosen) {
      stored.value = { chosen, over: suggested.value[name] };
    },
  };
}

export const kind = part("kind", (stored) => KINDS.some((each) => each === stored));
export const devices = part("devices", isCount);
export const batch = part("batch", isCount);
export const length = part("length", isCount);

const isPositive = (stored: unknown) => typeof stored === "number" && stored > 0;
export const firstTokenMs = detail<number | null>("layouts.firstTokenMs", null, isPositive);
export const tokenMs = detail<number | null>("layouts.tokenMs", null, isPositive);
export const price = detail<number | null>("layouts.price", null, isPositive);
/** As it was typed. */
export const tokens = detail("layouts.tokens", "", isText);
export const chosenFramework = detail("layouts.framework", "", isText);

/** The request to search. It has nothing that a layout decides, so loading one leaves it as it is. */
export const asked = computed((): PlanRequest | null => {
  if (!request.value) return null;
  const { mesh, shard, parallel, ...rest } = request.value;
  const workload = plainWorkload({ ...workloadOf(rest), kind: kind.value, microbatches: 1, recompute: "none" });
  const sequence = [kind.value === "decode" ? "context" : "seq", length.value] as const;
  return { ...rest, workload, dims: kind.value === "train" ? [["batch", batch.value], sequence] : [sequence] };
});

export const launchers = computed(() => LAUNCHERS.filter((launcher) => asked.value && suits(launcher, asked.value)));
/** A framework that is for other work gives way to the first that suits. Undefined means any. */
export const framework = computed(() =>
  chosenFramework.value
    ? (launchers.value.find(({ id }) => id === chosenFramework.value) ?? launchers.value[0])?.id
    : undefined,
);

const secondsOf = (milliseconds: number | null) => (milliseconds ? milliseconds / 1000 : undefined);

/** The job's own fields. */
export const fields = computed(() => ({
  devices: devices.value,
  first_token_seconds: serves(asked.value) ? secondsOf(firstTokenMs.value) : undefined,
  token_seconds: kind.value === "decode" ? secondsOf(tokenMs.value) : undefined,
  framework: framework.value,
}));

/** One example for each model that needs no download. */
export const knownModels = computed(() =>
  examples.value.filter((it) => it.model && it === examples.value.find(({ model }) => model === it.model)),
);

function openAsking(title: string, opened: PlanRequest, question: Question, kept: object = {}) {
  const over = questionOf(opened);
  const choices = (Object.keys(question) as (keyof Question)[]).map((name) => [
    `layouts.${name}`,
    { chosen: question[name], over: over[name] },
  ]);
  return openToFind(title, opened, { ...kept, ...Object.fromEntries(choices) });
}

/** Ask the same of another model, with sequences no longer than it takes. */
export function askOf(title: string, opened: PlanRequest) {
  const { max_position_embeddings, n_positions } = fieldsOf(opened.program.config);
  const longest = Number(max_position_embeddings ?? n_positions ?? Infinity);
  const kept = Object.entries(details.value).filter(([key]) => key.startsWith("layouts."));
  const question = { kind: kind.value, devices: devices.value, batch: batch.value };
  return openAsking(title, opened, { ...question, length: Math.min(length.value, longest) }, Object.fromEntries(kept));
}

export const askOfExample = (example: Example) => askOf(example.model ?? example.title, requestOf(example));

export const invitedModel = computed(() => examples.value.find(({ name }) => name === INVITED.example));

/** It names a framework, so that every row leads straight to a command. */
export function acceptInvitation(): void {
  const example = invitedModel.value;
  if (example) openAsking(example.title, requestOf(example), INVITED.question, { "layouts.framework": "torchtitan" });
}
