import type { AxisExplanation } from "../api/documents";
import { AxisChip } from "../parts/AxisChip";
import { Sentence, TensorLink } from "../parts/Sentence";
import type { Plan } from "../plan/plan";
import type { Tensor } from "../plan/tensor";
import { selectedAxis } from "../state/store";

/** Why each axis is split or whole. The selected one also shows its route, edges and stops. */
export function AxisReasons({ plan, tensor, axes }: { plan: Plan; tensor: Tensor; axes: AxisExplanation[] }) {
  return (
    <section>
      <h3>Why</h3>
      {tensor.shape.map((_, axis) => {
        const explained = axes.find((it) => it.axis === axis);
        const name = plan.groups[tensor.groups[axis] ?? -1]?.name;
        return (
          <div key={axis} class="axis-reason">
            <p class="axis-heading">
              <AxisChip plan={plan} tensor={tensor} axis={axis} />
              <strong>axis {axis}</strong>
              {name && <code class="muted">{name}</code>}
            </p>
            {explained && (
              <p>
                <Sentence text={explained.why} />
              </p>
            )}
            {explained && selectedAxis.value === axis && <AxisTrace explained={explained} />}
          </div>
        );
      })}
    </section>
  );
}

function AxisTrace({ explained: { route, edges, stops } }: { explained: AxisExplanation }) {
  return (
    <div class="axis-trace">
      {route.length > 1 && (
        <Steps heading="Route from the annotation" steps={route.map((step) => ({ ...step, kind: step.edge }))} />
      )}
      {edges.length > 0 && <Steps heading="Edges" steps={edges} />}
      {stops.length > 0 && <h4>Stops</h4>}
      {stops.map(({ reason }, index) => (
        <p key={index}>
          <Sentence text={reason} />
        </p>
      ))}
    </div>
  );
}

function Steps({ heading, steps }: { heading: string; steps: { kind: string; tensor: string; axis: number }[] }) {
  return (
    <>
      <h4>{heading}</h4>
      <ul>
        {steps.map(({ kind, tensor, axis }, index) => (
          <li key={index}>
            <span class="muted">{kind}</span>
            <span>
              <TensorLink name={tensor} axis={axis} /> <span class="muted nowrap">axis {axis}</span>
            </span>
          </li>
        ))}
      </ul>
    </>
  );
}
