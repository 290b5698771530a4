import { EditorState } from "@codemirror/state";
import { Decoration, EditorView, lineNumbers, ViewPlugin } from "@codemirror/view";
import { useLayoutEffect, useRef } from "preact/hooks";
import { type Language, type Span, tokensOf } from "./highlighting";

/** Longer lines are tables of numbers, and get no colours. */
const MAX_COLOURED_LENGTH = 2000;

/** Lines are counted from 0. */
interface Props {
  label: string;
  text: string;
  language: Language;
  isWrapped: boolean;
  /** The classes of a line, and more spans in it. Only lines in view are asked about, again after each render. */
  look?: (line: number) => { class: string; spans: Span[] };
  /** What the gutter shows. It is read once for each text. */
  numberOf?: (line: number) => string;
  /** A line to bring into view. */
  reveal?: number;
  /** Called when the user puts the cursor on a line. */
  onCursor?: (line: number) => void;
}

/** Read-only code of any length, coloured. */
export function Listing(props: Props) {
  const { label, text, language, isWrapped, numberOf, reveal } = props;
  const host = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView | null>(null);
  const latest = useRef(props);
  latest.current = props;

  useLayoutEffect(() => {
    const colours = ViewPlugin.define(
      (editor) => ({
        marks: decorate(editor, latest.current),
        update() {
          this.marks = decorate(editor, latest.current);
        },
      }),
      { decorations: ({ marks }) => marks },
    );
    const extensions = [
      lineNumbers(numberOf && { formatNumber: (number) => numberOf(number - 1) }),
      colours,
      EditorState.readOnly.of(true),
      isWrapped ? EditorView.lineWrapping : [],
      EditorView.contentAttributes.of({ "aria-label": label, tabindex: "0", inputmode: "none" }),
      EditorView.updateListener.of(({ selectionSet, state }) => {
        if (selectionSet) latest.current.onCursor?.(state.doc.lineAt(state.selection.main.head).number - 1);
      }),
    ];
    const editor = new EditorView({ doc: text, extensions, parent: host.current ?? undefined });
    view.current = editor;
    return () => editor.destroy();
  }, [label, text, language, isWrapped]);

  useLayoutEffect(() => view.current?.dispatch({}));

  useLayoutEffect(() => {
    const editor = view.current;
    if (!editor || reveal === undefined || reveal < 0 || reveal >= editor.state.doc.lines) return;
    const { from } = editor.state.doc.line(reveal + 1);
    const top = editor.lineBlockAt(from).top - editor.scrollDOM.scrollTop;
    const isInView = top >= 0 && top < editor.scrollDOM.clientHeight - 20;
    if (!isInView) editor.dispatch({ effects: EditorView.scrollIntoView(from, { y: "center" }) });
  }, [reveal, label, text, isWrapped]);

  return <div class="code listing" ref={host} />;
}

function decorate({ viewport, state }: EditorView, { language, look }: Props) {
  const marks = [];
  for (let at = viewport.from; at <= viewport.to; ) {
    const { from, to, text, number } = state.doc.lineAt(at);
    const own = look?.(number - 1);
    const indent = text.length - text.trimStart().length;
    marks.push(Decoration.line({ class: own?.class, attributes: { style: `--indent: ${indent}ch` } }).range(from));
    const tokens = text.length > MAX_COLOURED_LENGTH ? [] : tokensOf(text, language);
    for (const span of [...(own?.spans ?? []), ...tokens]) {
      marks.push(Decoration.mark({ class: span.class }).range(from + span.from, from + span.to));
    }
    at = to + 1;
  }
  return Decoration.set(marks, true);
}
