/** The selected axis's route, edges and stops, placed on the metro map. */

import { explanation, selectedAxis, selectedGroup, selectedKernel, selectedTensor } from "../state/store";
import type { Metro, Station } from "./metro";

/** A word beside a row's name. */
export interface Mark {
  kind: "route" | "edge" | "stop";
  text: string;
  detail: string;
}

export interface Trace {
  /** The selected axis's group. Other lines fade. */
  group: number | null;
  arcs: { kind: "route" | "edge"; from: Station; to: Station }[];
  /** Rows where propagation along the selected line stops. */
  stops: { from: Station; row: number }[];
  marks: Map<number, Mark>;
}

/** While a whole tensor is selected, its operands and readers are marked. */
function neighbourMarks(metro: Metro): Trace["marks"] {
  const marks: Trace["marks"] = new Map();
  const tensor = selectedTensor.value;
  if (!tensor || selectedAxis.value !== null || selectedKernel.value !== null) return marks;
  for (const [text, neighbours] of [
    ["operand", tensor.sources],
    ["reader", tensor.consumers],
  ] as const) {
    for (const { name } of neighbours)
      marks.set(metro.rowOf.get(name) ?? -1, { kind: "edge", text, detail: `${text} of ${tensor.name}` });
  }
  return marks;
}

export function traceOf(metro: Metro): Trace {
  const trace: Trace = { group: selectedGroup.value, arcs: [], stops: [], marks: neighbourMarks(metro) };
  const explained = explanation.current.value;
  const axis = explained?.axes.find(({ axis }) => axis === selectedAxis.value);
  const stationOf = ({ tensor, axis }: { tensor: string; axis: number }) => {
    const row = metro.rows[metro.rowOf.get(tensor) ?? -1];
    return row?.kind === "tensor" ? row.stations.find(({ axes }) => axes.includes(axis)) : undefined;
  };
  const here = explained && axis && stationOf({ tensor: explained.tensor, axis: axis.axis });
  if (!here) return trace;

  // Later marks replace earlier ones: the route says more than an edge, and a stop more than either.
  const cameFrom = axis.route.map(stationOf).at(-2);
  for (const edge of axis.edges) {
    const to = stationOf(edge);
    if (!to || to === cameFrom) continue;
    trace.arcs.push({ kind: "edge", from: here, to });
    trace.marks.set(to.row, { kind: "edge", text: edge.kind, detail: `A ${edge.kind} edge of ${edge.op}` });
  }
  // A tensor split on two mesh axes has two routes. A route may also pass through folded layers.
  let [from, steps]: [Station | undefined, number] = [undefined, 0];
  for (const step of axis.route) {
    const to = stationOf(step);
    if (step.edge === "annotation") [from, steps] = [undefined, 0];
    const text = steps ? `${steps} ${step.edge}` : "annotated";
    if (from && to) trace.arcs.push({ kind: "route", from, to });
    if (to) trace.marks.set(to.row, { kind: "route", text, detail: "The route from the annotation" });
    [from, steps] = [to ?? from, steps + 1];
  }
  for (const { op, reason } of axis.stops) {
    const row = metro.rowOf.get(op);
    if (row === undefined) continue;
    trace.stops.push({ from: here, row });
    trace.marks.set(row, { kind: "stop", text: "stops", detail: reason.replaceAll("`", "") });
  }
  return trace;
}
