import { count, formatCapacity, formatSizes, HARDWARE_NAMES, parseBytes } from "../format";
import { CountField } from "../parts/CountField";
import { OtherJobs, Progress } from "../parts/Progress";
import { Segmented } from "../parts/Segmented";
import { formatDegrees } from "../plan/degrees";
import type { Plan } from "../plan/plan";
import { meshAxes } from "../state/editing";
import { request } from "../state/store";
import * as finder from "./state";

const SCOPES = [
  { value: false, label: "This mesh" },
  { value: true, label: "Any mesh" },
];

/** What to search for, with the button that starts it. */
export function Question({ plan: { hardware } }: { plan: Plan }) {
  const job = finder.activeJob.value;
  function submit(event: Event) {
    event.preventDefault();
    finder.startSearch();
  }
  return (
    <section class="card" aria-label="Find a plan">
      <div>
        <h2>Find a plan</h2>
        <p class="muted">
          The rules with the least predicted time on {HARDWARE_NAMES.get(hardware.name) ?? hardware.name} that fit in
          memory.
        </p>
      </div>
      <form class="finder-form" onSubmit={submit}>
        <div class="actions">
          <Segmented
            label="Where to search"
            options={SCOPES}
            value={finder.isAnyMesh.value}
            onChoose={(isAnyMesh) => {
              finder.chosenAnyMesh.value = isAnyMesh;
            }}
          />
          {finder.isAnyMesh.value ? (
            <CountField
              before="of"
              after="devices, with new rules"
              value={finder.devices.value}
              target={finder.chosenDevices}
            />
          ) : (
            <ThisMesh />
          )}
        </div>
        <div class="actions limits">
          <MemoryField capacity={hardware.memory_bytes - hardware.reserve_bytes} />
          <CountField before="Stop after" after="s" value={finder.timeLimit.value} target={finder.timeLimit} />
          <span class="spacer" />
          {/* Not `disabled`, which would drop the keyboard's focus. */}
          <button type="submit" class={job ? "button" : "button primary"} aria-disabled={job !== null}>
            Search
          </button>
        </div>
      </form>
      {job && <Progress job={job} />}
      <OtherJobs besides={[job]} />
    </section>
  );
}

function ThisMesh() {
  const parallel = request.value?.parallel;
  const own = finder.ownRules.value.length;
  return (
    <>
      <code>{parallel ? formatDegrees(parallel) : formatSizes(meshAxes.value)}</code>
      {parallel && <span class="muted">after the degrees' rules</span>}
      {own > 0 && (
        <label class="field keep-rules">
          <input
            type="checkbox"
            checked={finder.keepsRules.value}
            onChange={(event) => {
              finder.keepsRules.value = event.currentTarget.checked;
            }}
          />
          Keep my {own === 1 ? "rule" : count(own, "rule")}
        </label>
      )}
    </>
  );
}

function MemoryField({ capacity }: { capacity: number }) {
  const text = finder.memoryLimit.value;
  const complaint = text.trim() && !parseBytes(text) ? "Give a size with its unit, such as 40 GB or 512 MiB." : "";
  return (
    <label class="field">
      <span class="muted">Memory per device</span>
      <input
        class="memory-limit"
        ref={(input) => input?.setCustomValidity(complaint)}
        placeholder={formatCapacity(capacity)}
        spellcheck={false}
        value={text}
        onInput={(event) => {
          finder.memoryLimit.value = event.currentTarget.value;
        }}
      />
    </label>
  );
}
