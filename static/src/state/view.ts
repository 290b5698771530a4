/**
 * The `view` of a shared link. Links are kept for ever, so this format only grows, every field is optional,
 * and whatever is unknown or malformed is ignored:
 *
 *     {"title": "model.onnx", "tab": "axes", "open": [["encoder", "layer.0"]], "selection": {"tensor": "x", "axis": 1}}
 */

import { scopeKey } from "../plan/scopes";

export const TABS = [
  "graph",
  "axes",
  "sharding",
  "devices",
  "passes",
  "kernels",
  "run",
  "charts",
  "compare",
  "find",
] as const;
export type Tab = (typeof TABS)[number];

/**
 * A tensor; with `axis`, one of its axes; with `op`, the collectives that move it for that op;
 * with `kernel`, the kernel of that name, which makes `tensor` and also `tensors`. All of those light up.
 */
export interface Selection {
  tensor: string;
  axis?: number;
  op?: string;
  kernel?: string;
  tensors?: string[];
}

export interface View {
  title: string;
  tab: Tab;
  open: ReadonlySet<string> | null;
  selection: Selection | null;
  /** Each view's own state, as JSON. */
  details: Record<string, unknown>;
}

export function writeView({ title, tab, open, selection, details }: View): object {
  const paths = open ? [...open].map((key) => JSON.parse(key)) : undefined;
  return { title, tab, open: paths, selection: selection ?? undefined, details };
}

export function readView(stored: unknown): View {
  const { title, tab, open, selection, details } = fieldsOf(stored);
  return {
    title: isText(title) ? title : "",
    tab: TABS.find((known) => known === tab) ?? "graph",
    open: Array.isArray(open) ? new Set(open.filter(isPath).map(scopeKey)) : null,
    selection: readSelection(selection),
    details: fieldsOf(details),
  };
}

function readSelection(stored: unknown): Selection | null {
  const { tensor, axis, op, kernel, tensors } = fieldsOf(stored);
  if (!isText(tensor)) return null;
  return {
    tensor,
    axis: typeof axis === "number" ? axis : undefined,
    op: isText(op) ? op : undefined,
    kernel: isText(kernel) ? kernel : undefined,
    tensors: isPath(tensors) ? tensors : undefined,
  };
}

export const fieldsOf = (value: unknown): Record<string, unknown> => (typeof value === "object" ? { ...value } : {});
export const isText = (value: unknown): value is string => typeof value === "string";
const isPath = (value: unknown): value is string[] => Array.isArray(value) && value.every(isText);
