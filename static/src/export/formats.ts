/** The formats that a plan is exported in, and the preview of the one that is shown. */

import { computed, signal } from "@preact/signals";
import { withToken } from "../api/client";
import type { PlanRequest } from "../api/documents";
import { api } from "../api/routes";
import { serves, trains } from "../plan/workload";
import { resource } from "../state/resource";
import { request } from "../state/store";

export const FORMATS = [
  { id: "jax", name: "JAX", gives: "A Mesh, and a PartitionSpec for each parameter" },
  { id: "dtensor", name: "PyTorch DTensor", gives: "parallelize(), or placements" },
  { id: "tvmscript", name: "TVMScript", gives: "The program with its annotations" },
  { id: "onnx", name: "ONNX", gives: "The model with its sharding annotations" },
  { id: "markdown", name: "Markdown", gives: "A report for a design review" },
];

export const LAUNCHERS = [
  { id: "torchtitan", name: "torchtitan", gives: "A recipe and its torchrun command", kind: "train" },
  { id: "megatron", name: "Megatron-LM", gives: "The flags of pretrain_gpt.py", kind: "train" },
  { id: "vllm", name: "vLLM", gives: "A vllm serve command", kind: "decode" },
  { id: "sglang", name: "SGLang", gives: "A launch_server command", kind: "decode" },
] as const;
export type Launcher = (typeof LAUNCHERS)[number];

export const suits = ({ kind }: Launcher, asked: PlanRequest) => (kind === "train" ? trains : serves)(asked);

export const shownFormat = signal<string | null>(null);

/** Of the request as it stands. The last plan that worked would be a file for something other than what was asked. */
export const preview = resource(
  computed(() => (shownFormat.value && request.value ? { request: request.value, format: shownFormat.value } : null)),
  (key, abort) => withToken(() => api.previewExport(key.request, key.format, abort)),
);

export const shownLauncher = computed(() => LAUNCHERS.find(({ id }) => id === shownFormat.value));

export const launchCheck = resource(
  computed(() => (shownLauncher.value && request.value ? { request: request.value, ...shownLauncher.value } : null)),
  (key, abort) => api.checkLaunch(key.request, key.id, abort),
);
