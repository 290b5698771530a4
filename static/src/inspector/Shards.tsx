import { useMemo, useRef } from "preact/hooks";
import type { Move } from "../api/documents";
import { Awaited } from "../parts/Awaited";
import { useSize } from "../parts/useSize";
import type { Plan } from "../plan/plan";
import type { Tensor } from "../plan/tensor";
import { defaultAxes } from "../sharding/pieces";
import { ShardPicture } from "../sharding/ShardPicture";
import { sidesOf } from "../sharding/sides";
import { explanation } from "../state/store";

const HEIGHT = 170;

/** The Sharding view's picture, small: of the selected tensor, or of both sides of one of its moves. */
export function Shards({ plan, tensor, move }: { plan: Plan; tensor: Tensor; move?: Move }) {
  const host = useRef<HTMLDivElement>(null);
  const { width } = useSize(host);
  const explained = explanation.current.value;
  const sides = useMemo(() => sidesOf(plan, tensor, explained, move), [plan, tensor, explained, move]);
  const axes = defaultAxes(tensor.shape, sides);
  return (
    <div ref={host} style={{ minHeight: explained ? undefined : `${HEIGHT - 40}px` }}>
      {width > 0 && sides.length > 0 && <ShardPicture {...{ plan, tensor, sides, axes, width }} height={HEIGHT} />}
      {explanation.problem.value && <Awaited source={explanation} message="" />}
    </div>
  );
}
