import type { PlanRequest, Preset } from "../api/documents";
import { Choice } from "../parts/Choice";
import { editRequest, request } from "../state/store";

/** Whether the request has just this mesh and these rules. */
export function isApplied({ mesh = [], shard = [] }: Pick<PlanRequest, "mesh" | "shard">): boolean {
  return JSON.stringify([mesh, shard]) === JSON.stringify([request.value?.mesh ?? [], request.value?.shard ?? []]);
}

/** Well-known ways to shard a model. Each replaces the mesh and the rules. */
export function Presets({ presets }: { presets: Preset[] }) {
  const applied = presets.find(isApplied);
  const options = presets.map(({ name, title }) => [name, title] as const);
  function apply(chosen: string) {
    const preset = presets.find(({ name }) => name === chosen);
    if (preset) editRequest({ mesh: preset.mesh, shard: preset.shard });
  }
  return (
    <Choice
      label="Preset"
      options={applied ? options : [["", "None"], ...options]}
      value={applied?.name ?? ""}
      onChange={apply}
    />
  );
}
