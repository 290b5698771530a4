import type { Preset } from "../api/documents";
import { Select } from "../parts/Select";
import { isApplied } from "../state/editing";
import { editRequest, settledPlan } from "../state/store";

/** Well-known ways to shard a model. Each replaces the mesh and the rules. */
export function Presets({ presets }: { presets: Preset[] }) {
  const applied = presets.find(isApplied);
  const options = presets.map(({ name, title }) => [name, title] as const);
  async function apply(chosen: string) {
    // A preset is made for the mesh and the hardware, and either may have changed since `presets` were.
    const preset = (await settledPlan())?.model?.presets.find(({ name }) => name === chosen);
    if (preset) editRequest({ mesh: preset.mesh, shard: preset.shard });
  }
  return (
    <Select
      label="Preset"
      options={applied ? options : [["", "None"], ...options]}
      value={applied?.name ?? ""}
      onChange={apply}
    />
  );
}
