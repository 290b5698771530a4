import { count, formatBytes } from "../format";
import { Sentence } from "../parts/Sentence";
import { isSplit, type Plan } from "../plan/plan";
import { addRules } from "../state/editing";
import { MoveList } from "./MoveList";

/** What the inspector shows while nothing is selected. */
export function PlanSummary({ plan }: { plan: Plan }) {
  const tensors = [...plan.tensors.values()].filter(({ role }) => role !== "constant");
  const split = tensors.filter(isSplit).length;
  const devices = new Set(plan.meshes.flatMap(({ devices }) => devices)).size;
  return (
    <>
      <section>
        <p>
          <strong>
            {split} of {count(tensors.length, "tensor")}
          </strong>{" "}
          split over {count(devices, "device")}.
        </p>
        <p class="hint">Select a tensor, an axis or a collective to see why it is so, and to change it.</p>
      </section>
      {plan.suggestions.length > 0 && (
        <section>
          <h3>Suggestions</h3>
          {plan.suggestions.map(({ message, shard, saved_bytes }, index) => (
            <div key={index} class="callout suggestion">
              <p>
                <Sentence text={message} />
              </p>
              <button type="button" class="button small" onClick={() => addRules(shard)}>
                Apply and save {formatBytes(saved_bytes)}
              </button>
            </div>
          ))}
        </section>
      )}
      <section>
        <h3>Collectives</h3>
        {plan.moves.length ? <MoveList moves={plan.moves} /> : <p class="muted">None: no device waits for another.</p>}
      </section>
      <Diagnostics diagnostics={plan.diagnostics} />
    </>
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
