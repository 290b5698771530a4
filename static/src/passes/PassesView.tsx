import { EditorState } from "@codemirror/state";
import { EditorView } from "@codemirror/view";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { count } from "../format";
import { scriptExtensions } from "../parts/code";
import { passes } from "../state/store";

export function PassesView() {
  const [chosen, setChosen] = useState(0);
  const snapshots = passes.current.value;
  if (!snapshots) return <p class="placeholder">{passes.problem.value?.message ?? "Printing the passes…"}</p>;
  const shown = snapshots[chosen] ?? snapshots[0];
  return (
    <div class="passes-view">
      <nav aria-label="Passes">
        {snapshots.map((pass, index) => (
          <button
            key={index}
            type="button"
            class="option"
            aria-current={pass === shown}
            onClick={() => setChosen(index)}
          >
            <strong>{pass.name}</strong>
            <span class="muted">{count(pass.script.trimEnd().split("\n").length, "line")}</span>
          </button>
        ))}
      </nav>
      {shown && <Listing label={`Script after ${shown.name}`} script={shown.script} />}
    </div>
  );
}

function Listing({ label, script }: { label: string; script: string }) {
  const host = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    const extensions = [scriptExtensions(label), EditorState.readOnly.of(true)];
    const view = new EditorView({ doc: script, extensions, parent: host.current ?? undefined });
    return () => view.destroy();
  }, [label, script]);
  return <div class="code" ref={host} />;
}
