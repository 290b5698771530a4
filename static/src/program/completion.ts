/** Completion in the script: the language's calls, element types, and the tensors of the last plan. */

import { autocompletion, type Completion, type CompletionContext } from "@codemirror/autocomplete";
import { syntaxTree } from "@codemirror/language";
import { formatShape } from "../format";
import { plan } from "../state/store";
import vocabulary from "./vocabulary.json";

const optionsOf = (words: string): Completion[] => words.split(" ").map((label) => ({ label }));

const WORDS = optionsOf(`${vocabulary.calls} ${vocabulary.forms}`);
const DTYPES = optionsOf(vocabulary.dtypes);

function complete(context: CompletionContext) {
  const word = context.matchBefore(/[A-Za-z_][\w.]*/);
  const inside = syntaxTree(context.state).resolveInner(context.pos, -1).name;
  if ((!word && !context.explicit) || inside === "Comment") return null;
  const from = word?.from ?? context.pos;
  const line = context.state.doc.lineAt(from);
  const before = line.text.slice(0, from - line.from);
  // A string inside a shape names a dimension, and a word that starts a line names something new.
  if (inside === "String") return /(\),|dtype=)\s*["']$/.test(before) ? { from, options: DTYPES } : null;
  if (!before.trim() && !word?.text.includes(".") && !context.explicit) return null;

  const tensors = [...(plan.peek()?.tensors.values() ?? [])]
    .filter(({ name, line: made }) => /^\w+$/.test(name) && made !== null && made < line.number)
    .map(({ name, shape, placement }) => ({ label: name, detail: `${formatShape(shape)} ${placement}`, boost: 1 }));
  // Offering the word that is already there would make Enter accept it instead of starting a line.
  const isWhole = !context.explicit && tensors.some(({ label }) => label === word?.text);
  return isWhole ? null : { from, options: [...tensors, ...WORDS] };
}

export const completion = autocompletion({ override: [complete], icons: false });
