import { useState } from "preact/hooks";
import type { Pairs } from "../api/documents";
import { count, formatSizes } from "../format";
import { Popover } from "../parts/Popover";
import { meshAxes, setMesh } from "../state/editing";
import { request } from "../state/store";

const PRESETS = ["tp=2", "tp=4", "tp=8", "dp=2, tp=2", "dp=2, tp=4"];

const deviceCount = (mesh: Pairs<number>) => mesh.reduce((product, [, size]) => product * size, 1);

/** Read "dp=2, tp=4". Null if the text has another form; the compiler judges the names and sizes. */
function parseMesh(text: string): Pairs<number> | null {
  const axes = text.replace(/\s*=\s*/g, "=").match(/[^\s,]+/g) ?? [];
  if (!axes.every((axis) => /^[^=]+=\d+$/.test(axis))) return null;
  return axes.map((axis) => axis.split("=")).map(([name = "", size]) => [name, Number(size)]);
}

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
  const [text, setText] = useState(initial);
  const [wasRefused, setRefused] = useState(false);
  const typed = parseMesh(text);

  function apply(mesh: Pairs<number> | null) {
    setRefused(mesh === null);
    if (mesh === null) return;
    setMesh(mesh);
    close();
  }

  return (
    <form
      class="small-panel"
      onSubmit={(event) => {
        event.preventDefault();
        apply(typed);
      }}
    >
      <h2>Mesh axes, outermost first</h2>
      <div class="inline-form">
        <input
          data-first
          aria-label="Mesh axes"
          aria-invalid={wasRefused && !typed}
          placeholder="dp=2, tp=4"
          spellcheck={false}
          value={text}
          onInput={(event) => setText(event.currentTarget.value)}
        />
        <button type="submit" class="button">
          Apply
        </button>
      </div>
      <p class={wasRefused && !typed ? "hint bad" : "hint"} aria-live="polite">
        {!typed && "Write each axis as name=size, such as dp=2, tp=4."}
        {typed && (typed.length ? count(deviceCount(typed), "device") : "Left empty, the program's own mesh is used.")}
      </p>
      <div class="presets">
        {PRESETS.map((preset) => (
          <button key={preset} type="button" class="button small" onClick={() => apply(parseMesh(preset))}>
            {preset}
          </button>
        ))}
      </div>
    </form>
  );
}
