/**
 * The `view` of a shared link. Links are kept for ever, so this format only grows, every field is optional,
 * and whatever is unknown or malformed is ignored:
 *
 *     {"title": "model.onnx", "tab": "axes", "open": [["encoder", "layer.0"]], "selection": {"tensor": "x", "axis": 1}}
 */

import { scopeKey } from "../plan/scopes";

export const TABS = ["graph", "axes", "passes", "run"] as const;
export type Tab = (typeof TABS)[number];

/** A tensor; with `axis`, one of its axes; with `op`, the collectives that move it for that op. */
export interface Selection {
  tensor: string;
  axis?: number;
  op?: string;
}

export interface View {
  title: string;
  tab: Tab;
  open: ReadonlySet<string> | null;
  selection: Selection | null;
}

export function writeView({ title, tab, open, selection }: View): object {
  const paths = open ? [...open].map((key) => JSON.parse(key)) : undefined;
  return { title, tab, open: paths, selection: selection ?? undefined };
}

export function readView(stored: unknown): View {
  const { title, tab, open, selection } = fieldsOf(stored);
  const { tensor, axis, op } = fieldsOf(selection);
  return {
    title: isText(title) ? title : "",
    tab: TABS.find((known) => known === tab) ?? "graph",
    open: Array.isArray(open) ? new Set(open.filter(isPath).map(scopeKey)) : null,
    selection: isText(tensor)
      ? { tensor, axis: typeof axis === "number" ? axis : undefined, op: isText(op) ? op : undefined }
      : null,
  };
}

const fieldsOf = (value: unknown): Record<string, unknown> => (typeof value === "object" ? { ...value } : {});
const isText = (value: unknown): value is string => typeof value === "string";
const isPath = (value: unknown): value is string[] => Array.isArray(value) && value.every(isText);
