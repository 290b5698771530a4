import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { bracketMatching, indentUnit } from "@codemirror/language";
import { EditorView, keymap, type ViewUpdate } from "@codemirror/view";
import { effect } from "@preact/signals";
import { useLayoutEffect, useRef } from "preact/hooks";
import { scriptExtensions } from "../parts/code";
import { editRequest, hovered, plan, planning, select, selectedTensor } from "../state/store";
import { litLines, moveBadges, placementGutter, problemMarks } from "./annotations";

/** The script editor. It owns the text: opening another program mounts a new editor. */
export function Editor({ initial }: { initial: string }) {
  const host = useRef<HTMLDivElement>(null);

  useLayoutEffect(() => {
    const view = new EditorView({
      doc: initial,
      parent: host.current ?? undefined,
      extensions: [
        scriptExtensions("Script"),
        history(),
        bracketMatching(),
        indentUnit.of("    "),
        keymap.of([...defaultKeymap, ...historyKeymap]),
        placementGutter.extension,
        moveBadges.extension,
        problemMarks.extension,
        litLines.extension,
        EditorView.updateListener.of(onUpdate),
      ],
    });
    const stops = [
      effect(() => {
        const planned = planning.current.value;
        if (planned) view.dispatch({ effects: [placementGutter.show(planned), moveBadges.show(planned)] });
      }),
      effect(() => view.dispatch({ effects: problemMarks.show(planning.problem.value) })),
      effect(() => {
        // Line numbers hold only for the text that was planned.
        if (!planning.current.value) return;
        const pointedAt = hovered.value && planning.current.value.tensors.get(hovered.value.tensor);
        view.dispatch({ effects: litLines.show({ selected: selectedTensor.value?.line, hovered: pointedAt?.line }) });
      }),
      effect(() => {
        const line = selectedTensor.value?.line;
        if (!line || line > view.state.doc.lines || view.hasFocus) return;
        view.dispatch({ effects: EditorView.scrollIntoView(view.state.doc.line(line).from, { yMargin: 40 }) });
      }),
    ];
    return () => {
      for (const stop of stops) stop();
      view.destroy();
    };
  }, []);

  return <div class="code editor" ref={host} />;
}

function onUpdate(update: ViewUpdate): void {
  if (update.docChanged) editRequest({ program: { source: update.state.doc.toString() } }, { isTyping: true });
  else if (update.selectionSet && planning.current.peek()) selectAtCursor(update);
}

/** Select the tensor whose name is under the cursor, or else the one that the line makes. */
function selectAtCursor({ state }: ViewUpdate): void {
  const tensors = plan.peek()?.tensors;
  const cursor = state.selection.main.head;
  const word = state.wordAt(cursor);
  const line = state.doc.lineAt(cursor).number;
  const named = word && tensors?.get(state.sliceDoc(word.from, word.to));
  const tensor = named ?? [...(tensors?.values() ?? [])].findLast((tensor) => tensor.line === line);
  if (tensor !== selectedTensor.peek()) select(tensor ? { tensor: tensor.name } : null);
}
