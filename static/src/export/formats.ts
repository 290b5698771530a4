/** The formats that a plan is exported in, and the preview of the one that is shown. */

import { computed, signal } from "@preact/signals";
import { withToken } from "../api/client";
import { api } from "../api/routes";
import { resource } from "../state/resource";
import { request } from "../state/store";

export const FORMATS = [
  { id: "jax", name: "JAX", gives: "A Mesh, and a PartitionSpec for each parameter" },
  { id: "dtensor", name: "PyTorch DTensor", gives: "Placements, and a tp_plan" },
  { id: "tvmscript", name: "TVMScript", gives: "The program with its annotations" },
  { id: "onnx", name: "ONNX", gives: "The model with its sharding annotations" },
  { id: "markdown", name: "Markdown", gives: "A report for a design review" },
];

export const shownFormat = signal<string | null>(null);

/** Of the request as it stands. The last plan that worked would be a file for something other than what was asked. */
export const preview = resource(
  computed(() => (shownFormat.value && request.value ? { request: request.value, format: shownFormat.value } : null)),
  (key, abort) => withToken(() => api.previewExport(key.request, key.format, abort)),
);
