import type { Pairs } from "../api/documents";
import { count, formatSizes } from "../format";
import { Popover } from "../parts/Popover";
import { deviceCount, meshAxes } from "../state/editing";
import { setMesh } from "../state/mesh";
import { request } from "../state/store";
import { MeshGlyph } from "./Gallery";
import { parseSizes, SizesForm } from "./SizesForm";

const PRESETS = ["tp=2", "tp=4", "tp=8", "dp=2, tp=2", "dp=2, tp=4", "dp=4, tp=8"];

const describe = (mesh: Pairs<number>) =>
  mesh.length ? count(deviceCount(mesh), "device") : "Left empty, the program's own mesh is used.";

export function MeshMenu() {
  const isUnset = !request.value?.mesh?.length && deviceCount(meshAxes.value) === 1;
  const text = isUnset ? "" : formatSizes(meshAxes.value);
  return (
    <Popover label="Mesh" value={text || "1 device"}>
      {(close) => <MeshPanel initial={text} close={close} />}
    </Popover>
  );
}

function MeshPanel({ initial, close }: { initial: string; close: () => void }) {
  function apply(mesh: Pairs<number>) {
    setMesh(mesh);
    close();
  }
  return (
    <div class="small-panel">
      <h2>Mesh axes, outermost first</h2>
      <SizesForm label="Mesh axes" example="dp=2, tp=4" initial={initial} describe={describe} onApply={apply} />
      {request.value?.parallel && (
        <p class="hint">This mesh comes from the degrees. One of your own replaces them, and takes over their rules.</p>
      )}
      <div class="mesh-presets">
        {PRESETS.map((preset) => (
          <button key={preset} type="button" class="mesh-preset" onClick={() => apply(parseSizes(preset) ?? [])}>
            <MeshGlyph mesh={parseSizes(preset) ?? []} />
            {preset}
          </button>
        ))}
      </div>
    </div>
  );
}
