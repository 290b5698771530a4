/** Every call that the page makes to the server. */

import { send } from "./client";
import type { Example, Explanation, Pass, PlanDocument, PlanRequest } from "./documents";
import type {
  Attached,
  Comparison,
  ExportPreview,
  Job,
  JobKind,
  Kernel,
  LaunchCheck,
  LaunchReading,
  Remedies,
  Serving,
} from "./reports";
import { parseWithRequests, toWire } from "./wire";

const postText = (path: string, body: string, signal?: AbortSignal) =>
  send(path, { method: "POST", headers: { "Content-Type": "application/json" }, body, signal });

const post = async <Reply>(path: string, body: unknown, signal?: AbortSignal): Promise<Reply> =>
  (await postText(path, JSON.stringify(body), signal)).json();

const get = async <Reply>(path: string, signal?: AbortSignal): Promise<Reply> => (await send(path, { signal })).json();

const getWithRequests = async <Reply>(path: string) => parseWithRequests<Reply>(await (await send(path)).text());

export const api = {
  examples: async () => (await getWithRequests<{ examples: Example[] }>("/examples")).examples,
  attached: () => get<Attached>("/devices"),

  plan: (request: PlanRequest, signal?: AbortSignal) => post<PlanDocument>("/plan", toWire(request), signal),
  explain: (request: PlanRequest, tensor: string, signal: AbortSignal) =>
    post<Explanation>("/explain", { request: toWire(request), tensor }, signal),
  passes: async (request: PlanRequest, signal: AbortSignal) =>
    (await post<{ passes: Pass[] }>("/passes", toWire(request), signal)).passes,
  kernels: async (request: PlanRequest, signal: AbortSignal) =>
    (await post<{ kernels: Kernel[] }>("/kernels", toWire(request), signal)).kernels,
  compare: (before: PlanRequest, after: PlanRequest, signal: AbortSignal) =>
    post<Comparison>("/compare", { before: toWire(before), after: toWire(after) }, signal),
  remedies: (request: PlanRequest, signal: AbortSignal) => post<Remedies>("/remedies", toWire(request), signal),
  serving: (request: PlanRequest, signal: AbortSignal) => post<Serving>("/serving", toWire(request), signal),
  planChart: <Figure>(request: PlanRequest, kind: string, signal: AbortSignal) =>
    post<Figure>(`/charts/${kind}`, toWire(request), signal),

  previewExport: (request: PlanRequest, format: string, signal: AbortSignal) =>
    post<ExportPreview>(`/exports/${format}/preview`, toWire(request), signal),
  exportFile: async (request: PlanRequest, format: string) =>
    (await postText(`/exports/${format}`, JSON.stringify(toWire(request)))).blob(),

  checkLaunch: (request: PlanRequest, framework: string, signal?: AbortSignal) =>
    post<LaunchCheck>(`/launches/${framework}/check`, toWire(request), signal),
  async readLaunch(command: string, request: PlanRequest | null, devices: number | null, signal: AbortSignal) {
    const body = JSON.stringify({ command, request: request && toWire(request), devices });
    return parseWithRequests<LaunchReading>(await (await postText("/launches/read", body, signal)).text());
  },

  /** Read a request that a user wrote. The server judges it first, since the page would pass over a malformed field. */
  async readRequest(text: string): Promise<PlanRequest> {
    await postText("/plan", text);
    return parseWithRequests<{ request: PlanRequest }>(`{"request": ${text}}`).request;
  },

  /** Several files are a model and its data. */
  async upload(files: File[]): Promise<{ id: string }> {
    const body = new FormData();
    for (const file of files) body.append("file", file);
    return (await send("/uploads", { method: "POST", body })).json();
  },

  createLink: (request: PlanRequest, view: object) =>
    post<{ id: string }>("/links", { request: toWire(request), view }),
  link: (id: string) => getWithRequests<{ request: PlanRequest; view: unknown }>(`/links/${id}`),

  /** `fields` are those of the job's kind. */
  startJob: (kind: JobKind, request: PlanRequest | undefined, fields: object) =>
    post<Job>("/jobs", { kind, request: request && toWire(request), ...fields }),
  job: (id: string) => get<Job>(`/jobs/${id}`),
  cancelJob: (id: string) => send(`/jobs/${id}`, { method: "DELETE" }),
  jobChart: <Figure>(id: string, path: string, signal: AbortSignal) => get<Figure>(`/jobs/${id}/${path}`, signal),
  jobFile: async (id: string, kind: "outputs" | "trace") => (await send(`/jobs/${id}/${kind}`)).blob(),
};
