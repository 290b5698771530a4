/** Reads a pasted launch command as it is typed, and sets its layout. */

import { computed, signal } from "@preact/signals";
import { pause } from "../api/client";
import { api } from "../api/routes";
import { count, formatSizes } from "../format";
import { Modal } from "../parts/Modal";
import { Sentence } from "../parts/Sentence";
import { degreeSizes, formatDegrees, plainDegrees } from "../plan/degrees";
import { workloadOf } from "../plan/workload";
import { openRequest } from "../state/opening";
import { resource } from "../state/resource";
import { editRequest, plan, request } from "../state/store";
import { LAUNCHERS } from "./formats";

const TYPING_PAUSE_MS = 250;
const PLACEHOLDER = "vllm serve Qwen/Qwen3-32B \\\n  --tensor-parallel-size 4 --max-model-len 8192";

const isOpen = signal(false);
const command = signal("");
const devices = signal<number | null>(null);
const wantsOpenModel = signal(false);

export const looksLikeCommand = (text: string) =>
  /\b(vllm|sglang|torchrun|torchtitan|deepspeed|pretrain_\w+\.py)\b|^\s*--\w/.test(text) && !/^\s*[@{]/m.test(text);

export function offerCommand(text = command.value): void {
  command.value = text;
  isOpen.value = true;
}

function onClose(): void {
  isOpen.value = false;
}

const reading = resource(
  computed(() => {
    if (!isOpen.value || !command.value.trim()) return null;
    const open = plan.value?.model ? request.value : null;
    return { text: command.value, total: devices.value, open, keeps: wantsOpenModel.value };
  }),
  async ({ text, total, open, keeps }, abort) => {
    await pause(TYPING_PAUSE_MS);
    const own = await api.readLaunch(text, keeps ? open : null, total, abort);
    const usesOpen = open !== null && (keeps || !own.names_model);
    return { ...(usesOpen && !keeps ? await api.readLaunch(text, open, total, abort) : own), usesOpen };
  },
);

export function CommandDialog() {
  if (!isOpen.value) return null;
  const problem = reading.problem.value;
  const shown = problem || !command.value.trim() ? null : reading.latest.value?.value;
  const current = reading.current.value;
  const name = LAUNCHERS.find(({ id }) => id === shown?.framework)?.name;

  function apply(event: Event) {
    event.preventDefault();
    if (!current?.request.program) return;
    const read = { ...current.request, parallel: plainDegrees(current.request.parallel ?? {}) };
    if (current.usesOpen) editRequest({ mesh: undefined, shard: [], ...read });
    else openRequest(read.program.hub ?? `${name} job`, read);
    onClose();
  }

  return (
    <Modal label="Read a launch command" class="command-dialog" onClose={onClose}>
      <form onSubmit={apply}>
        <h2>Read a launch command</h2>
        <p class="hint">Paste a command or a job script of torchtitan, Megatron-LM, vLLM or SGLang. It is never run.</p>
        <textarea
          aria-label="Launch command"
          placeholder={PLACEHOLDER}
          spellcheck={false}
          autocapitalize="off"
          value={command.value}
          onInput={({ currentTarget }) => {
            command.value = currentTarget.value;
          }}
        />
        <div class="command-options">
          <label class="field">
            <span class="muted">Devices</span>
            <input
              type="number"
              min={1}
              placeholder="As it says"
              value={devices.value ?? ""}
              onInput={({ currentTarget }) => {
                devices.value = currentTarget.valueAsNumber || null;
              }}
            />
          </label>
          {plan.value?.model && shown?.names_model !== false && (
            <label class="field">
              <input
                type="checkbox"
                checked={wantsOpenModel.value}
                onChange={({ currentTarget }) => {
                  wantsOpenModel.value = currentTarget.checked;
                }}
              />
              Keep the model that is open
            </label>
          )}
        </div>
        <section aria-label="What it says" aria-live="polite">
          {problem && (
            <p class="hint bad message" role="alert">
              <Sentence isPlain text={problem.message} />
            </p>
          )}
          {shown && <Findings name={name} {...shown} />}
        </section>
        <footer>
          <button type="button" class="button" onClick={onClose}>
            Cancel
          </button>
          <button type="submit" class="button primary" disabled={!current?.request.program}>
            Set the layout
          </button>
        </footer>
      </form>
    </Modal>
  );
}

type Found = NonNullable<typeof reading.current.value> & { name?: string };

function Findings({ name, request: read, usesOpen, ignored, notes }: Found) {
  const { kind, microbatches = 1, recompute = "none" } = workloadOf(read);
  const total = degreeSizes(read.parallel ?? {}).reduce((product, [, size]) => product * size, 1);
  const step = [kind, formatSizes(read.dims ?? []), microbatches > 1 && `microbatches=${microbatches}`];
  const model = usesOpen ? "The one that is open" : (read.program?.hub ?? "As the command describes it");
  return (
    <>
      <dl>
        <dt>Job</dt>
        <dd>{`${name} on ${count(total, "device")}`}</dd>
        <dt>Model</dt>
        <dd class={read.program ? undefined : "bad"}>
          {read.program ? model : "The command names none. Open a language model first, and then come back."}
        </dd>
        <dt>Layout</dt>
        <dd>
          <code>{formatDegrees(read.parallel ?? {}) || "tp=1"}</code>
        </dd>
        <dt>Step</dt>
        <dd>
          <code>{[...step, recompute !== "none" && `recompute=${recompute}`].filter(Boolean).join(", ")}</code>
        </dd>
        <dt>Ignored</dt>
        <dd class="ignored">{ignored.length ? ignored.map((flag) => <code key={flag}>{flag}</code>) : "Nothing"}</dd>
      </dl>
      {notes.length > 0 && (
        <ul class="callout warning">
          {notes.map((note) => (
            <li key={note}>
              <Sentence isPlain text={note} />
            </li>
          ))}
        </ul>
      )}
    </>
  );
}
