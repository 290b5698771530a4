import { useMemo, useRef } from "preact/hooks";
import { moveWithPart } from "../format";
import { Awaited } from "../parts/Awaited";
import { Segmented } from "../parts/Segmented";
import { useSize } from "../parts/useSize";
import { asMoved, type Plan } from "../plan/plan";
import type { Tensor } from "../plan/tensor";
import type { Axes } from "./pieces";
import { ShardPicture } from "./ShardPicture";
import { axisName } from "./ShardShapes";
import { factsOf, sidesOf } from "./sides";
import { axesOf, chosenAxes, step, subject } from "./subject";

/** The picture of the subject, with the choice of what to draw. `height` is what it should keep within. */
export function Stage({ height }: { height: number }) {
  const host = useRef<HTMLDivElement>(null);
  const { width } = useSize(host);
  // The last picture stays while the next loads, so that the table under it holds still.
  const shown = useRef(subject.value);
  if (subject.value.explained || subject.value.problem) shown.current = subject.value;
  const { plan, moves, move, explained, problem, source } = shown.current;
  const tensor = useMemo(() => shown.current.tensor && asMoved(shown.current.tensor, move), [shown.current]);
  const sides = useMemo(() => (plan && tensor ? sidesOf(plan, tensor, explained, move) : []), [shown.current]);
  if (!plan || !tensor) return null;

  const axes = axesOf(tensor, sides);
  return (
    <section class="stage" aria-label="Shards">
      <div class="stage-picture" ref={host} style={{ minHeight: `${height}px` }}>
        {problem && <Awaited source={source} message="" />}
        {width > 0 && sides.length > 0 && (
          <ShardPicture
            {...{ plan, tensor, sides, axes, width }}
            height={height - 26}
            heading={[tensor.name, factsOf(tensor, move)]}
          />
        )}
      </div>
      <div class="stage-controls">
        {tensor.shape.length > 1 && <AxisPickers plan={plan} tensor={tensor} axes={axes} />}
        {moves.length > 1 && (
          <Segmented
            label="Step"
            options={moves.map((it, index) => ({ value: index, label: `${index + 1}. ${moveWithPart(it)}` }))}
            value={move && moves.indexOf(move)}
            onChoose={(index) => {
              step.value = index;
            }}
          />
        )}
      </div>
    </section>
  );
}

/** Choosing for one direction the axis that the other has swaps them. */
function AxisPickers({ plan, tensor, axes: [row = 0, column = 1] }: { plan: Plan; tensor: Tensor; axes: Axes }) {
  const pickers = [
    { label: "Rows", value: row, choose: (axis: number) => ({ row: axis, column: axis === column ? row : column }) },
    { label: "Columns", value: column, choose: (axis: number) => ({ row: axis === row ? column : row, column: axis }) },
  ];
  return pickers.map(({ label, value, choose }) => (
    <label key={label} class="field">
      <span class="muted">{label}</span>
      <select
        value={value}
        onChange={(event) => {
          chosenAxes.value = { tensor: tensor.name, ...choose(Number(event.currentTarget.value)) };
        }}
      >
        {tensor.shape.map((size, axis) => (
          <option key={axis} value={axis}>
            {axisName(plan, tensor, axis)} ({size})
          </option>
        ))}
      </select>
    </label>
  ));
}
