import { useMemo } from "preact/hooks";
import type { Move } from "../api/documents";
import { formatSeconds, formatSent, formatShape, moveTitle } from "../format";
import { Sentence, TensorLink } from "../parts/Sentence";
import { asMoved, type Plan } from "../plan/plan";
import type { Tensor } from "../plan/tensor";
import { tab } from "../state/store";
import { Shards } from "./Shards";

export function MoveDetails({ plan, move, tensor }: { plan: Plan; move: Move; tensor: Tensor }) {
  const moved = useMemo(() => asMoved(tensor, move), [tensor, move]);
  return (
    <>
      <section>
        <p class="subject">{moveTitle(move)}</p>
        <p>
          of <TensorLink name={move.tensor} isFull />
        </p>
        <dl class="facts">
          {plan.training && (
            <>
              <dt>Phase</dt>
              <dd>{move.phase}</dd>
              <dt>In a step</dt>
              <dd>{move.repeats > 1 ? `${move.repeats} times` : "once"}</dd>
            </>
          )}
          <dt>Shape</dt>
          <dd>{formatShape(moved.shape)}</dd>
          <dt>Before</dt>
          <dd>
            {move.before} {move.partial && `(partial ${move.partial})`}
          </dd>
          <dt>After</dt>
          <dd>{move.after}</dd>
          <dt>Busiest device sends</dt>
          <dd>{formatSent(move)}</dd>
          <dt>Predicted time</dt>
          <dd>
            {formatSeconds(move.seconds)}
            {move.repeats > 1 && " in all"}
          </dd>
        </dl>
      </section>
      <section>
        <h3>Why</h3>
        <p>
          <Sentence text={move.why} />
        </p>
      </section>
      {tab.value !== "sharding" && (
        <section>
          <h3>What each device holds</h3>
          <Shards plan={plan} tensor={moved} move={move} />
        </section>
      )}
    </>
  );
}
