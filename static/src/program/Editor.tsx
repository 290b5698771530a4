import { acceptCompletion } from "@codemirror/autocomplete";
import { defaultKeymap } from "@codemirror/commands";
import { bracketMatching, indentUnit } from "@codemirror/language";
import { Transaction } from "@codemirror/state";
import { EditorView, keymap, type ViewUpdate } from "@codemirror/view";
import { effect } from "@preact/signals";
import { useLayoutEffect, useRef } from "preact/hooks";
import { scriptExtensions } from "../parts/code";
import { isAnotherProgram, openPasted } from "../state/pasting";
import {
  editRequest,
  hovered,
  hoveredNames,
  plan,
  planning,
  select,
  selectedNames,
  selectedTensor,
  withSource,
} from "../state/store";
import { litLines, moveBadges, placementGutter, problemMarks } from "./annotations";
import { completion } from "./completion";

/** The script editor. Its history is the store's, so that one Undo serves text, rules and mesh alike. */
export function Editor({ source }: { source: string }) {
  const host = useRef<HTMLDivElement>(null);
  const editor = useRef<EditorView | null>(null);

  useLayoutEffect(() => {
    const view = new EditorView({
      doc: source,
      parent: host.current ?? undefined,
      extensions: [
        scriptExtensions("Script"),
        bracketMatching(),
        completion,
        indentUnit.of("    "),
        keymap.of([{ key: "Tab", run: acceptCompletion }, ...defaultKeymap]),
        placementGutter.extension,
        moveBadges.extension,
        problemMarks.extension,
        litLines.extension,
        EditorView.domEventHandlers({ paste: openAnotherProgram, mousemove: pointAt, mouseleave: pointAt }),
        EditorView.updateListener.of(onUpdate),
      ],
    });
    editor.current = view;
    const stops = [
      effect(() => {
        const planned = planning.current.value;
        if (planned) view.dispatch({ effects: [placementGutter.show(planned), moveBadges.show(planned)] });
      }),
      effect(() => view.dispatch({ effects: problemMarks.show(planning.problem.value) })),
      effect(() => {
        // Line numbers hold only for the text that was planned.
        const tensors = planning.current.value?.tensors;
        if (!tensors) return;
        const linesOf = (names: Set<string>) => [...names].flatMap((name) => tensors.get(name)?.line ?? []);
        const lines = { selected: linesOf(selectedNames.value), hovered: linesOf(hoveredNames.value) };
        view.dispatch({ effects: litLines.show(lines) });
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

  useLayoutEffect(() => {
    if (editor.current) follow(editor.current, source);
  }, [source]);

  return <div class="code editor" ref={host} />;
}

/** Show text that changed from outside, as by Undo. Only the part that differs is replaced, and the cursor goes there. */
function follow(view: EditorView, source: string): void {
  const [shown, wanted] = [view.state.doc.toString(), view.state.toText(source).toString()];
  if (shown === wanted) return;
  const shorter = Math.min(shown.length, wanted.length);
  let [start, end] = [0, 0];
  while (start < shorter && shown[start] === wanted[start]) start += 1;
  while (start + end < shorter && shown.at(-1 - end) === wanted.at(-1 - end)) end += 1;
  view.dispatch({
    changes: { from: start, to: shown.length - end, insert: wanted.slice(start, wanted.length - end) },
    selection: { anchor: wanted.length - end },
    scrollIntoView: true,
    annotations: Transaction.remote.of(true),
  });
}

/** A config.json or another script that is pasted over the whole script opens by itself. */
function openAnotherProgram(event: ClipboardEvent, { state }: EditorView): boolean {
  const text = event.clipboardData?.getData("text/plain") ?? "";
  const { from, to } = state.selection.main;
  const opens = !(state.sliceDoc(0, from) + state.sliceDoc(to)).trim() && isAnotherProgram(text);
  if (opens) openPasted(text);
  return opens;
}

/** The name under the pointer lights up in the other panes. */
function pointAt(event: MouseEvent, view: EditorView): void {
  const position = event.type === "mousemove" ? view.posAtCoords(event) : null;
  const word = position === null ? null : view.state.wordAt(position);
  const tensor = word ? plan.peek()?.tensors.get(view.state.sliceDoc(word.from, word.to))?.name : undefined;
  if (tensor !== hovered.peek()?.tensor) hovered.value = tensor === undefined ? null : { tensor };
}

function onUpdate(update: ViewUpdate): void {
  if (update.transactions.some((transaction) => transaction.annotation(Transaction.remote))) return;
  if (update.docChanged) editRequest({ program: withSource(update.state.doc.toString()) }, { isTyping: true });
  else if (update.selectionSet && planning.current.peek()) selectAtCursor(update);
}

/** Select the tensor whose name is under the cursor, or else the one that the line makes. */
function selectAtCursor({ state }: ViewUpdate): void {
  const tensors = plan.peek()?.tensors;
  const cursor = state.selection.main.head;
  const word = state.wordAt(cursor);
  const line = state.doc.lineAt(cursor).number;
  const named = word && tensors?.get(state.sliceDoc(word.from, word.to));
  const tensor = named ?? [...(tensors?.values() ?? [])].findLast((tensor) => tensor.line === line && !tensor.origin);
  if (tensor !== selectedTensor.peek()) select(tensor ? { tensor: tensor.name } : null);
}
