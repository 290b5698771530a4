/** Requests between the page's form, in which ordered fields are pairs, and JSON. */

import type { PlanRequest } from "./documents";

const ORDERED_FIELDS = ["dims", "mesh", "shard", "devices"];

/**
 * Read a document that holds requests, with their ordered fields as pairs in their written order.
 * JavaScript moves keys such as "12" to the front of an object, so every key is prefixed while parsing.
 */
export function parseWithRequests<Reply>(text: string): Reply {
  const prefixed = text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"(\s*:)?/g, (token, isKey) =>
    isKey ? `"_${token.slice(1)}` : token,
  );
  return withoutPrefixes(JSON.parse(prefixed), []) as Reply;
}

function withoutPrefixes(value: unknown, [key = "", parent]: string[]): unknown {
  if (value === null || typeof value !== "object") return value;
  if (Array.isArray(value)) return value.map((item) => withoutPrefixes(item, []));
  const pairs = Object.entries(value).map(([name, item]) => [
    name.slice(1),
    withoutPrefixes(item, [name.slice(1), key]),
  ]);
  return parent === "request" && ORDERED_FIELDS.includes(key) ? pairs : Object.fromEntries(pairs);
}

/** The request as the server takes it, without its empty fields. */
export function toWire({ program, dims, mesh, shard, devices, strategies, ...rest }: PlanRequest): object {
  return {
    program,
    dims: dims?.length ? Object.fromEntries(dims) : undefined,
    mesh: mesh?.length ? mesh : undefined,
    shard: shard?.length ? shard : undefined,
    devices: devices?.length ? devices : undefined,
    strategies: Object.keys(strategies ?? {}).length ? strategies : undefined,
    ...rest,
  };
}

/** A text that is equal for two requests if they differ only in the `ignored` fields, and for equal `extras`. */
export function subjectOf(request: PlanRequest | null, ignored: (keyof PlanRequest)[], ...extras: unknown[]): string {
  const fields = Object.entries(request ? toWire(request) : {});
  const kept = fields.filter(([name, value]) => value != null && !ignored.some((field) => field === name));
  return JSON.stringify([kept.sort(([a], [b]) => (a < b ? -1 : 1)), ...extras]);
}
