import { useMemo } from "preact/hooks";
import { count, formatBytes, formatDevices } from "../format";
import { Sentence } from "../parts/Sentence";
import type { Plan } from "../plan/plan";
import type { Tensor } from "../plan/tensor";
import { hovered, hoveredNames, select, selectedNames } from "../state/store";
import type { Selection } from "../state/view";
import { isOp, places } from "./places";
import { transfersOf } from "./rows";

/** The whole program from left to right, with a strip for each place and one for the transfers. */
export function Overview({ plan }: { plan: Plan }) {
  const order = useMemo(() => new Map([...plan.tensors.values()].filter(isOp).map((op, index) => [op, index])), [plan]);
  const receivers = useMemo(() => [...order.keys()].filter((op) => transfersOf(op).length > 0), [order]);
  const crossing = plan.transfers.reduce((sum, { sent_bytes }) => sum + sent_bytes, 0);
  return (
    <section class="card" aria-label="Overview">
      <ul class="strips">
        {places.value.map(({ mesh, lane, hue, ops }) => (
          <li key={`${mesh} ${lane}`} data-device-hue={hue}>
            <span>
              <code>{lane}</code>
              {plan.meshes.length > 1 && (
                <span class="muted" title={formatDevices(plan.meshes[mesh]?.devices ?? [])}>
                  {" "}
                  {plan.meshes[mesh]?.name}
                </span>
              )}
            </span>
            <Strip order={order} ops={ops} pick={({ name }) => ({ tensor: name })} />
            <span class="muted">
              {count(ops.length, "op")} · {count(new Set(ops.map(({ region }) => region)).size, "region")}
            </span>
          </li>
        ))}
        {receivers.length > 0 && (
          <li class="transfers">
            <span>transfers</span>
            <Strip
              order={order}
              ops={receivers}
              isTicks
              pick={(op) => ({ tensor: transfersOf(op)[0]?.tensor ?? op.name, op: op.name })}
            />
            <span class="muted">
              {plan.transfers.length} · {formatBytes(crossing)}
            </span>
          </li>
        )}
      </ul>
      {plan.diagnostics.map(
        (diagnostic, index) =>
          "kind" in diagnostic &&
          diagnostic.kind === "fallback" && (
            <p key={index} class="callout warning">
              <Sentence text={diagnostic.message} />
            </p>
          ),
      )}
    </section>
  );
}

interface StripProps {
  /** Every op's position in the program. */
  order: Map<Tensor, number>;
  ops: Tensor[];
  pick: (op: Tensor) => Selection;
  /** Whether to mark where each op starts, and not its whole width. */
  isTicks?: boolean;
}

/** The list under the overview reaches the same ops by keyboard. */
function Strip({ order, ops, pick, isTicks }: StripProps) {
  const bars = (some: Tensor[]) => some.map((op) => `M${order.get(op)} 0${isTicks ? "v1" : "h1v1h-1z"}`).join("");
  const all = useMemo(() => bars(ops), [order, ops]);
  const lit = ops.filter(({ name }) => selectedNames.value.has(name) || hoveredNames.value.has(name));
  function nearest(event: PointerEvent): Selection | null {
    const { left, width } = (event.currentTarget as Element).getBoundingClientRect();
    const position = ((event.clientX - left) / width) * order.size - 0.5;
    const distance = (op: Tensor) => Math.abs((order.get(op) ?? 0) - position);
    return pick(ops.reduce((best, op) => (distance(op) < distance(best) ? op : best)));
  }
  return (
    <svg
      class="strip"
      aria-hidden="true"
      viewBox={`0 0 ${order.size} 1`}
      preserveAspectRatio="none"
      onPointerUp={(event) => select(nearest(event))}
      onPointerMove={(event) => {
        hovered.value = nearest(event);
      }}
      onPointerLeave={() => {
        hovered.value = null;
      }}
    >
      <path d={all} />
      <path class="lit" d={bars(lit)} />
    </svg>
  );
}
