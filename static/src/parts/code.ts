/** What every CodeMirror on the page shares. Colours are in the style sheet, so that they follow the theme. */

import { pythonLanguage } from "@codemirror/lang-python";
import { syntaxHighlighting } from "@codemirror/language";
import type { Extension } from "@codemirror/state";
import { Decoration, EditorView, lineNumbers, MatchDecorator, ViewPlugin, type ViewUpdate } from "@codemirror/view";
import { classHighlighter } from "@lezer/highlight";

const indentMarker = new MatchDecorator({
  regexp: /^ +/g,
  decorate: (add, from, to) => add(from, from, Decoration.line({ attributes: { style: `--indent: ${to - from}ch` } })),
});

/** Tells the style sheet each line's indent, so that a wrapped line hangs under its own start. */
const hangingIndent = ViewPlugin.define(
  (view) => ({
    marks: indentMarker.createDeco(view),
    update(update: ViewUpdate) {
      if (update.docChanged || update.viewportChanged) this.marks = indentMarker.createDeco(update.view);
    },
  }),
  { decorations: ({ marks }) => marks },
);

export function scriptExtensions(label: string): Extension {
  return [
    lineNumbers(),
    pythonLanguage,
    syntaxHighlighting(classHighlighter),
    EditorView.lineWrapping,
    hangingIndent,
    EditorView.contentAttributes.of({ "aria-label": label, tabindex: "0" }),
  ];
}
