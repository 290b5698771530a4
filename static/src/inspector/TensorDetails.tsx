import { formatBytes, formatShape, moveTitle } from "../format";
import { picksMove } from "../parts/picking";
import { Dotted, Sentence, TensorLink } from "../parts/Sentence";
import { meshOf, type Plan, type Tensor } from "../plan/plan";
import { explanation } from "../state/store";
import { AxisReasons } from "./AxisReasons";
import { PlacementControl } from "./PlacementControl";
import { Diagnostics } from "./PlanSummary";
import { ShardPicture } from "./ShardPicture";

const MAX_NEIGHBOURS = 8;

export function TensorDetails({ plan, tensor }: { plan: Plan; tensor: Tensor }) {
  const explained = explanation.current.value;
  const moves = plan.moves.filter((move) => move.tensor === tensor.name || move.op === tensor.name);
  const facts = [
    `${tensor.dtype} ${formatShape(tensor.shape)}`,
    tensor.op,
    plan.meshes.length > 1 && meshOf(plan, tensor)?.name,
    tensor.line && `line ${tensor.line}`,
  ];
  return (
    <>
      <section>
        <p class="subject">
          <Dotted name={tensor.name} />
        </p>
        <p class="muted">{facts.filter(Boolean).join(" · ")}</p>
      </section>
      {tensor.role !== "constant" && <PlacementControl plan={plan} tensor={tensor} />}
      <section>
        <h3>What each device holds</h3>
        <ShardPicture
          tensor={tensor}
          shards={explained?.shards ?? []}
          devices={meshOf(plan, tensor)?.devices.length ?? 0}
        />
        <dl class="facts">
          <dt>Local shape</dt>
          <dd>{formatShape(tensor.local_shape)}</dd>
          <dt>Per device</dt>
          <dd>
            {formatBytes(tensor.local_bytes)} of {formatBytes(tensor.bytes)}
          </dd>
        </dl>
        {explanation.problem.value && <p class="bad">{explanation.problem.value.message}</p>}
      </section>
      {tensor.shape.length > 0 && <AxisReasons plan={plan} tensor={tensor} axes={explained?.axes ?? []} />}
      {moves.length > 0 && (
        <section>
          <h3>What it costs</h3>
          {moves.map((move, index) => (
            <div key={index} class="cost">
              <button type="button" class="move" data-kind={move.kind} {...picksMove(move)}>
                <strong>{moveTitle(move)}</strong> <span class="note">{formatBytes(move.sent_bytes)}</span>
              </button>
              <p>
                <Sentence text={move.why} />
              </p>
            </div>
          ))}
        </section>
      )}
      <Diagnostics diagnostics={plan.diagnostics.filter((diagnostic) => diagnostic.tensor === tensor.name)} />
      <Neighbours heading="Made from" tensors={[...new Set(tensor.sources)]} />
      <Neighbours heading="Read by" tensors={tensor.consumers} />
    </>
  );
}

function Neighbours({ heading, tensors }: { heading: string; tensors: Tensor[] }) {
  if (tensors.length === 0) return null;
  return (
    <section>
      <h3>{heading}</h3>
      <ul>
        {tensors.slice(0, MAX_NEIGHBOURS).map(({ name }) => (
          <li key={name}>
            <TensorLink name={name} />
          </li>
        ))}
        {tensors.length > MAX_NEIGHBOURS && <li class="muted">and {tensors.length - MAX_NEIGHBOURS} more</li>}
      </ul>
    </section>
  );
}
