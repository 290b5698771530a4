import { useState } from "preact/hooks";
import { everyLayer } from "../format";
import { meshOf, type Plan, placementEntries, type Tensor } from "../plan/plan";
import { addRules, removeRule, rules } from "../state/editing";

/** The tensor's placement on each mesh axis. Choosing another writes a rule. */
export function PlacementControl({ plan, tensor }: { plan: Plan; tensor: Tensor }) {
  const glob = everyLayer(tensor.name);
  const [inEveryLayer, setInEveryLayer] = useState(!rules.value.some(([pattern]) => pattern === tensor.name));
  const pattern = inEveryLayer ? glob : tensor.name;
  const ruleIndex = rules.value.findLastIndex(([other]) => other === pattern);
  const entries = placementEntries(tensor.placement);
  const options = ["R", ...tensor.shape.map((_, axis) => `S[${axis}]`)];

  function choose(meshAxis: number, option: string) {
    // The new rule replaces any annotation whole, so it repeats what was bound on the other mesh axes.
    const written = placementEntries(rules.value[ruleIndex]?.[1] ?? "");
    const kept =
      ruleIndex >= 0 && written.length === entries.length
        ? written
        : entries.map((it) => (tensor.annotated ? it : "?"));
    addRules([[pattern, kept.with(meshAxis, option).join(", ")]]);
  }

  return (
    <section>
      <h3>
        Placement <span class="aside">{tensor.annotated ? "annotated" : "inferred"}</span>
      </h3>
      {meshOf(plan, tensor)?.axes.map(({ name, size }, meshAxis) => (
        <div key={name} class="placement-row">
          <code title={`Mesh axis ${name}`}>
            {name}={size}
          </code>
          <fieldset class="segmented" aria-label={`Placement on ${name}`}>
            {options.map((option, index) => (
              <button
                key={option}
                type="button"
                title={index ? `Split axis ${index - 1}, of size ${tensor.shape[index - 1]}` : "Keep a full copy"}
                aria-pressed={option === entries[meshAxis]}
                onClick={() => choose(meshAxis, option)}
              >
                {option}
              </button>
            ))}
          </fieldset>
        </div>
      ))}
      {(glob !== tensor.name || ruleIndex >= 0) && (
        <div class="placement-options">
          {glob !== tensor.name && (
            <label>
              <input type="checkbox" checked={inEveryLayer} onChange={() => setInEveryLayer(!inEveryLayer)} />
              In every layer
            </label>
          )}
          {ruleIndex >= 0 && (
            <button type="button" class="text-button" onClick={() => removeRule(ruleIndex)}>
              Remove its rule
            </button>
          )}
        </div>
      )}
    </section>
  );
}
