import { Segmented } from "../parts/Segmented";
import { useEveryLayer } from "../parts/useEveryLayer";
import { ruledBy, twinsOf } from "../plan/patterns";
import type { Plan } from "../plan/plan";
import { type Tensor, withoutStripes } from "../plan/tensor";
import {
  axesOf,
  boundEntries,
  degreeRuleOf,
  plannedEntries,
  removeRule,
  ruleIndexOf,
  rules,
  rulesWith,
} from "../state/editing";
import { editRequest } from "../state/store";

/** The tensor's placement on each mesh axis. Choosing another writes a rule. */
export function PlacementControl({ plan, tensor }: { plan: Plan; tensor: Tensor }) {
  const hasTwins = twinsOf(plan, tensor).length > 1;
  const [inEveryLayer, setInEveryLayer] = useEveryLayer(plan, tensor);
  const [bound, planned] = [boundEntries(plan, tensor), plannedEntries(plan, tensor)];
  const bind = (entry: string, meshAxis?: number) =>
    editRequest({ shard: rulesWith(plan, tensor, { entry, meshAxis, inEveryLayer }) });
  const optionsFor = (entry?: string) => [
    { value: "R", label: "R", title: "Keep a full copy" },
    ...tensor.shape.map((size, axis) => ({
      value: `S[${axis}]`,
      label: withoutStripes(entry) === `S[${axis}]` ? entry : `S[${axis}]`,
      title: `Split axis ${axis}, of size ${size}`,
    })),
  ];
  const ruleIndex = ruleIndexOf(tensor);
  const isBound = bound.some((entry) => entry !== "?");
  const origin =
    ruleIndex < 0 && degreeRuleOf(tensor) ? "from the degrees" : tensor.annotated ? "annotated" : "inferred";
  return (
    <section>
      <h3>
        Placement <span class="aside">{origin}</span>
      </h3>
      {axesOf(plan, tensor).map(([name, size], meshAxis) => (
        <div key={name} class="placement-row">
          <code title={`Mesh axis ${name}`}>
            {name}={size}
          </code>
          <Segmented
            label={`Placement on ${name}`}
            isCode
            options={optionsFor(bound[meshAxis])}
            value={bound[meshAxis] === "?" ? planned[meshAxis] : withoutStripes(bound[meshAxis])}
            onChoose={(option) => bind(option, meshAxis)}
          />
        </div>
      ))}
      {(hasTwins || isBound || ruleIndex >= 0) && (
        <div class="placement-options">
          {hasTwins && (
            <label>
              <input type="checkbox" checked={inEveryLayer} onChange={() => setInEveryLayer(!inEveryLayer)} />
              In every layer
            </label>
          )}
          {ruleIndex >= 0 && <Removal plan={plan} index={ruleIndex} />}
          {ruleIndex < 0 && isBound && (
            <button
              type="button"
              class="text-button"
              title="Add a rule that leaves it to propagation"
              onClick={() => bind("?")}
            >
              Free it
            </button>
          )}
        </div>
      )}
    </section>
  );
}

/** It removes the one rule that binds the tensor, and says so where that binds others too. */
function Removal({ plan, index }: { plan: Plan; index: number }) {
  const pattern = rules.value[index]?.[0] ?? "";
  const matches = ruledBy(plan, pattern).size;
  return (
    <button type="button" class="text-button" title={pattern} onClick={() => removeRule(index)}>
      {matches > 1 ? `Remove the rule for all ${matches}` : "Remove its rule"}
    </button>
  );
}
