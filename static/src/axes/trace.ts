/** The selected axis's route, edges and stops, placed on the metro map. */

import { explanation, selectedAxis } from "../state/store";
import type { Metro, Station } from "./metro";

/** A word beside a row's name. */
export interface Mark {
  kind: "route" | "edge" | "stop";
  text: string;
  detail: string;
}

export interface Trace {
  arcs: { kind: "route" | "edge"; from: Station; to: Station }[];
  /** Rows where propagation along the selected line stops. */
  stops: { from: Station; row: number }[];
  marks: Map<number, Mark>;
}

export function traceOf(metro: Metro): Trace {
  const trace: Trace = { arcs: [], stops: [], marks: new Map() };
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
  axis.route.forEach((step, index) => {
    const previous = axis.route[index - 1];
    const [from, to] = [previous && stationOf(previous), stationOf(step)];
    if (from && to) trace.arcs.push({ kind: "route", from, to });
    const text = index ? `${index} ${step.edge}` : "annotated";
    if (to) trace.marks.set(to.row, { kind: "route", text, detail: "The route from the annotation" });
  });
  for (const { op, reason } of axis.stops) {
    const row = metro.rowOf.get(op);
    if (row === undefined) continue;
    trace.stops.push({ from: here, row });
    trace.marks.set(row, { kind: "stop", text: "stops", detail: reason.replaceAll("`", "") });
  }
  return trace;
}
