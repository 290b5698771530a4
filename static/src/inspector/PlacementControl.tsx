import { useState } from "preact/hooks";
import { everyLayer } from "../format";
import { Segmented } from "../parts/Segmented";
import { meshOf, type Plan, placementEntries, type Tensor } from "../plan/plan";
import { boundEntries, rules, rulesWith } from "../state/editing";
import { editRequest } from "../state/store";

/** The tensor's placement on each mesh axis. Choosing another writes a rule. */
export function PlacementControl({ plan, tensor }: { plan: Plan; tensor: Tensor }) {
  const hasTwins = everyLayer(tensor.name) !== tensor.name;
  const [inEveryLayer, setInEveryLayer] = useState(!rules.value.some(([pattern]) => pattern === tensor.name));
  const entries = placementEntries(tensor.placement);
  const bind = (bound: string[]) => editRequest({ shard: rulesWith(plan, tensor, bound, inEveryLayer) });
  const options = [
    { value: "R", label: "R", title: "Keep a full copy" },
    ...tensor.shape.map((size, axis) => ({
      value: `S[${axis}]`,
      label: `S[${axis}]`,
      title: `Split axis ${axis}, of size ${size}`,
    })),
  ];
  const isBound = boundEntries(tensor).some((entry) => entry !== "?");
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
          <Segmented
            label={`Placement on ${name}`}
            isCode
            options={options}
            value={entries[meshAxis]}
            onChoose={(option) => bind(boundEntries(tensor).with(meshAxis, option))}
          />
        </div>
      ))}
      {(hasTwins || isBound) && (
        <div class="placement-options">
          {hasTwins && (
            <label>
              <input type="checkbox" checked={inEveryLayer} onChange={() => setInEveryLayer(!inEveryLayer)} />
              In every layer
            </label>
          )}
          {isBound && (
            <button type="button" class="text-button" onClick={() => bind(entries.map(() => "?"))}>
              Remove its rule
            </button>
          )}
        </div>
      )}
    </section>
  );
}
