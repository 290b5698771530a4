import { Fragment } from "preact";
import { isOp } from "../devices/places";
import { formatBytes, formatSent, formatShape, moveTitle } from "../format";
import { AxisChips } from "../parts/AxisChip";
import { picksMove } from "../parts/picking";
import { Dotted, Sentence, TensorLink } from "../parts/Sentence";
import { finishingOf, meshOf, type Plan } from "../plan/plan";
import { isPartial, type Tensor } from "../plan/tensor";
import { explanation, tab } from "../state/store";
import { AxisReasons } from "./AxisReasons";
import { Lineage } from "./Lineage";
import { PlacementControl } from "./PlacementControl";
import { Diagnostics } from "./PlanSummary";
import { Shards } from "./Shards";
import { TargetControl } from "./TargetControl";

const MAX_NEIGHBOURS = 8;

export function TensorDetails({ plan, tensor }: { plan: Plan; tensor: Tensor }) {
  const explained = explanation.current.value;
  const isAboutTargets = tab.value === "devices" || tab.value === "kernels";
  const moves = plan.moves.filter((move) => move.tensor === tensor.name || move.op === tensor.name);
  const loads = plan.loads.filter((load) => load.tensor === tensor.name);
  const facts = [
    `${tensor.dtype} ${formatShape(tensor.shape)}`,
    tensor.scale_block &&
      `a scale for each ${formatShape(tensor.scale_block.map((width, axis) => width || (tensor.shape[axis] ?? 1)))}`,
    tensor.op,
    plan.training && tensor.phase,
    tensor.device,
    plan.meshes.length > 1 && meshOf(plan, tensor)?.name,
    tensor.line && `line\u00a0${tensor.line}`,
  ];
  return (
    <>
      <section>
        <p class="subject">
          <Dotted name={tensor.name} />
        </p>
        <p class="muted">{facts.filter(Boolean).join(" · ")}</p>
        {tensor.shape.length > 0 && (
          <p class="subject-axes">
            <AxisChips plan={plan} tensor={tensor} /> <span class="hint">Click an axis to split it.</span>
          </p>
        )}
      </section>
      {plan.training && <Lineage plan={plan} tensor={tensor} />}
      {tensor.host && (
        <p class="callout">
          <strong>Never stored.</strong> It exists only within the kernel of <TensorLink name={tensor.host.name} />, so
          it takes no memory. A rule on it splits that op.
        </p>
      )}
      {isPartial(tensor.placement) && <PartialNote tensor={tensor} />}
      {isOp(tensor) && isAboutTargets && <TargetControl tensor={tensor} />}
      {tensor.role !== "constant" && <PlacementControl plan={plan} tensor={tensor} />}
      <section>
        <h3>What each device {tensor.host ? "computes" : "holds"}</h3>
        {tab.value !== "sharding" && <Shards plan={plan} tensor={tensor} />}
        <dl class="facts">
          <dt>{tensor.uneven ? "Largest shape" : "Local shape"}</dt>
          <dd>{formatShape(tensor.local_shape)}</dd>
          {!tensor.host && (
            <>
              <dt>{tensor.uneven ? "Fullest device" : "Per device"}</dt>
              <dd>
                {formatBytes(tensor.local_bytes)} of {formatBytes(tensor.bytes)}
              </dd>
            </>
          )}
          {loads.map(({ device, calls }) => (
            <Fragment key={device}>
              <dt>Loaded on {device}</dt>
              <dd>
                <code>{calls.join(", ")}</code>
              </dd>
            </Fragment>
          ))}
        </dl>
      </section>
      {tensor.shape.length > 0 && <AxisReasons plan={plan} tensor={tensor} axes={explained?.axes ?? []} />}
      {isOp(tensor) && !isAboutTargets && <TargetControl tensor={tensor} />}
      {moves.length > 0 && (
        <section>
          <h3>What it costs</h3>
          {moves.map((move, index) => (
            <div key={index} class="cost">
              <button type="button" class="move" data-kind={move.kind} {...picksMove(move)}>
                <strong>{moveTitle(move)}</strong> <span class="note">{formatSent(move)}</span>
              </button>
              <p>
                <Sentence text={move.why} />
              </p>
            </div>
          ))}
        </section>
      )}
      <Diagnostics diagnostics={plan.diagnostics.filter((diagnostic) => diagnostic.tensor === tensor.name)} />
      <Neighbours heading="Inside it, never stored" tensors={tensor.inner} />
      <Neighbours heading="Made from" tensors={[...new Set(tensor.sources)]} />
      <Neighbours heading="Read by" tensors={tensor.consumers} />
    </>
  );
}

function PartialNote({ tensor }: { tensor: Tensor }) {
  const ends = finishers(tensor).slice(0, MAX_NEIGHBOURS);
  return (
    <p class="callout">
      <strong>A partial sum.</strong> Each device holds one term of it. Only linear ops read it, so they work on the
      terms, and the sum is finished at{" "}
      {ends.map(({ name }, index) => (
        <Fragment key={name}>
          {index > 0 && " and "}
          <TensorLink name={name} />
        </Fragment>
      ))}
      .
    </p>
  );
}

/** The ops at whose results the terms of a partial sum are added up. */
function finishers(start: Tensor): Tensor[] {
  const reached = new Set([start]);
  for (const tensor of reached) {
    if (isPartial(tensor.placement)) for (const reader of tensor.consumers) reached.add(reader);
  }
  return [...reached].filter((tensor) => finishingOf(tensor)?.partial);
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
