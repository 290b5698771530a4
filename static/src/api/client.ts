/** Every call that the page makes to the server. */

import type { Example, Explanation, Job, Pass, PlanDocument, PlanRequest } from "./documents";

export const API = "/api/v1";
const JSON_HEADERS = { "Content-Type": "application/json" };

/** A refusal or a failure, worded for the user. */
export class Problem extends Error {
  readonly line?: number | null;
  readonly column?: number | null;
  /** Whether the same call might work later. */
  readonly isTransient?: boolean;

  constructor(message: string, details: Pick<Problem, "line" | "column" | "isTransient"> = {}) {
    super(message);
    Object.assign(this, details);
  }

  static from(error: unknown): Problem {
    return error instanceof Problem ? error : new Problem(error instanceof Error ? error.message : String(error));
  }
}

export async function send(path: string, options: RequestInit = {}): Promise<Response> {
  const response = await fetch(API + path, options).catch(() => {
    throw new Problem("The server cannot be reached.", { isTransient: true });
  });
  if (response.ok) return response;
  const { detail, line, column } = await response.json().catch(() => ({}));
  const isTransient = response.status === 429 || response.status >= 500;
  throw new Problem(detail ?? `The server answered ${response.status}.`, { line, column, isTransient });
}

export async function post<Reply>(path: string, body: unknown, signal?: AbortSignal): Promise<Reply> {
  return (await send(path, { method: "POST", headers: JSON_HEADERS, body: JSON.stringify(body), signal })).json();
}

const ORDERED_FIELDS = ["dims", "mesh", "shard", "devices"];

/**
 * Read a document that holds requests, with their ordered fields as pairs in their written order.
 * JavaScript moves keys such as "12" to the front of an object, so every key is prefixed while parsing.
 */
function parseWithRequests<Reply>(text: string): Reply {
  const prefixed = text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"(\s*:)?/g, (token, isKey) =>
    isKey ? `"_${token.slice(1)}` : token,
  );
  return withoutPrefixes(JSON.parse(prefixed), []) as Reply;
}

const getWithRequests = async <Reply>(path: string) => parseWithRequests<Reply>(await (await send(path)).text());

/** Read a request that a user wrote. The server judges it first, since the page would pass over a malformed field. */
export async function readRequest(text: string): Promise<PlanRequest> {
  await send("/plan", { method: "POST", headers: JSON_HEADERS, body: text });
  return parseWithRequests<{ request: PlanRequest }>(`{"request": ${text}}`).request;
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

export const api = {
  examples: async () => (await getWithRequests<{ examples: Example[] }>("/examples")).examples,
  plan: (request: PlanRequest, signal?: AbortSignal) => post<PlanDocument>("/plan", toWire(request), signal),
  explain: (request: PlanRequest, tensor: string, signal: AbortSignal) =>
    post<Explanation>("/explain", { request: toWire(request), tensor }, signal),
  passes: async (request: PlanRequest, signal: AbortSignal) =>
    (await post<{ passes: Pass[] }>("/passes", toWire(request), signal)).passes,

  async upload(file: File): Promise<{ id: string }> {
    const body = new FormData();
    body.append("file", file);
    return (await send("/uploads", { method: "POST", body })).json();
  },

  createLink: (request: PlanRequest, view: object) =>
    post<{ id: string }>("/links", { request: toWire(request), view }),
  link: (id: string) => getWithRequests<{ request: PlanRequest; view: unknown }>(`/links/${id}`),

  startRun: (request: PlanRequest) => post<Job>("/jobs", { kind: "run", request: toWire(request) }),
  job: async (id: string): Promise<Job> => (await send(`/jobs/${id}`)).json(),
  cancelJob: (id: string) => send(`/jobs/${id}`, { method: "DELETE" }),
  outputsUrl: (id: string) => `${API}/jobs/${id}/outputs`,
};
