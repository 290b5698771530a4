import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { Compartment, Transaction } from "@codemirror/state";
import { Decoration, EditorView, keymap, lineNumbers, placeholder } from "@codemirror/view";
import { useLayoutEffect, useRef } from "preact/hooks";
import { tokensOf } from "../parts/highlighting";

interface Props {
  label: string;
  text: string;
  /** The step that was refused, from 1. */
  refusedStep?: number;
  onEdit: (text: string) => void;
  onSubmit: () => void;
}

const refusal = new Compartment();

/** A trace as text, one step a line. It has an undo history of its own, since it is no part of the request. */
export function ScheduleEditor(props: Props) {
  const { label, text, refusedStep } = props;
  const host = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView | null>(null);
  const latest = useRef(props);
  latest.current = props;

  useLayoutEffect(() => {
    const submit = () => {
      latest.current.onSubmit();
      return true;
    };
    const extensions = [
      lineNumbers(),
      history(),
      keymap.of([{ key: "Mod-Enter", run: submit }, ...historyKeymap, ...defaultKeymap]),
      placeholder("No steps: the plain loop nest."),
      refusal.of(colours(undefined)),
      EditorView.lineWrapping,
      EditorView.contentAttributes.of({ "aria-label": label, tabindex: "0" }),
      EditorView.updateListener.of(({ docChanged, state, transactions }) => {
        const isTyped = docChanged && !transactions.some((each) => each.annotation(Transaction.remote));
        if (isTyped) latest.current.onEdit(state.doc.toString());
      }),
    ];
    const editor = new EditorView({ doc: text, extensions, parent: host.current ?? undefined });
    view.current = editor;
    return () => editor.destroy();
  }, [label]);

  useLayoutEffect(() => {
    const shown = view.current?.state.doc;
    if (!shown || shown.toString() === text) return;
    const changes = { from: 0, to: shown.length, insert: text };
    view.current?.dispatch({ changes, annotations: Transaction.remote.of(true) });
  }, [text]);

  useLayoutEffect(() => {
    const editor = view.current;
    if (!editor) return;
    const line = lineOfStep(text, refusedStep);
    const reveal = line ? [EditorView.scrollIntoView(editor.state.doc.line(line).from, { y: "center" })] : [];
    editor.dispatch({ effects: [refusal.reconfigure(colours(line)), ...reveal] });
  }, [label, refusedStep]);

  return <div class="code editor schedule-editor" ref={host} />;
}

/** Blank lines and comments are not steps, and a trace written as JSON has no line for each. */
function lineOfStep(text: string, step: number | undefined): number | undefined {
  if (!step || text.trimStart().startsWith("[")) return undefined;
  return text.split(/\r\n?|\n/).flatMap((line, index) => (/^\s*[^\s#]/.test(line) ? [index + 1] : []))[step - 1];
}

const colours = (refusedLine: number | undefined) =>
  EditorView.decorations.of(({ state: { doc }, viewport }) => {
    const marks = [];
    for (let number = doc.lineAt(viewport.from).number; number <= doc.lineAt(viewport.to).number; number += 1) {
      const { from, text } = doc.line(number);
      if (number === refusedLine) marks.push(Decoration.line({ class: "line-refused" }).range(from));
      for (const span of tokensOf(text, "schedule")) {
        marks.push(Decoration.mark({ class: span.class }).range(from + span.from, from + span.to));
      }
    }
    return Decoration.set(marks, true);
  });
