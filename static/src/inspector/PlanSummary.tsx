import { count, withCommas } from "../format";
import { MemoryStack } from "../parts/MemoryStack";
import { Placement } from "../parts/Placement";
import { Sentence } from "../parts/Sentence";
import { Trust } from "../parts/Trust";
import type { Plan } from "../plan/plan";
import { isSplit } from "../plan/tensor";
import { addRules } from "../state/editing";
import { planning } from "../state/store";
import { MoveList } from "./MoveList";
import { Remedies } from "./Remedies";
import { Serving } from "./Serving";

/** What the inspector shows while nothing is selected. */
export function PlanSummary({ plan }: { plan: Plan }) {
  const tensors = [...plan.tensors.values()].filter(({ role }) => role !== "constant");
  const split = tensors.filter(isSplit).length;
  const devices = new Set(plan.meshes.flatMap(({ devices }) => devices)).size;
  return (
    <>
      <section>
        <p>
          <strong>{count(tensors.length, "tensor")}</strong>, {split ? withCommas(split) : "none"} of them split, on{" "}
          {count(devices, "device")}.
          {plan.training && ` ${count(plan.training.parameters, "parameter learns", "parameters learn")}`}
          {plan.training && `, from ${count(plan.workload.microbatches ?? 1, "microbatch", "microbatches")} a step.`}
        </p>
        <p class="hint">
          Select a tensor, an axis or a collective to see why it is so, and to change it. Select a total to see where it
          comes from.
        </p>
      </section>
      <Remedies />
      <Serving />
      {plan.suggestions.length > 0 && (
        <section>
          <h3>Suggestions</h3>
          {plan.suggestions.map(({ message, shard }, index) => (
            <div key={index} class="callout suggestion">
              <p>
                <Sentence text={message} />
              </p>
              <button
                type="button"
                class="button small"
                disabled={!planning.current.value}
                onClick={() => addRules(shard)}
              >
                Apply
              </button>
            </div>
          ))}
        </section>
      )}
      <section>
        <h3>
          Memory at the peak <span class="aside">{plan.totals.fits ? "it fits" : "it does not fit"}</span>
        </h3>
        <MemoryStack plan={plan} />
      </section>
      <section>
        <h3>{plan.transfers.length ? "Collectives and transfers" : "Collectives"}</h3>
        {plan.moves.length ? <MoveList moves={plan.moves} /> : <p class="muted">None: no device waits for another.</p>}
      </section>
      <Diagnostics diagnostics={plan.diagnostics} />
      <section>
        <h3>How far to trust the times</h3>
        <Trust trust={plan.trust} />
      </section>
      <Legend />
    </>
  );
}

function Legend() {
  return (
    <section>
      <h3>How to read it</h3>
      <dl class="legend">
        <dt>
          <span class="chip" data-hue="0">
            64
          </span>
        </dt>
        <dd>An axis of size 64, whole on every device. Linked axes share a colour.</dd>
        <dt>
          <span class="chip" data-hue="0" data-split="true">
            64/tp
          </span>
        </dt>
        <dd>The same axis, split over tp.</dd>
        <dt>
          <span class="move-badge">all-to-all</span>
        </dt>
        <dd>A collective: devices exchange data.</dd>
        <dt>
          <Placement text="P" />
        </dt>
        <dd>A partial result, such as one term of a sum. Linear ops pass it on, and a collective finishes it.</dd>
      </dl>
    </section>
  );
}

export function Diagnostics({ diagnostics }: Pick<Plan, "diagnostics">) {
  if (diagnostics.length === 0) return null;
  return (
    <section>
      <h3>Diagnostics</h3>
      {diagnostics.map(({ severity, message, line }, index) => (
        <p key={index} class={`callout ${severity}`}>
          {severity === "warning" && <strong>Warning: </strong>}
          <Sentence text={message} /> {line && <span class="muted">Line {line}.</span>}
        </p>
      ))}
    </section>
  );
}
