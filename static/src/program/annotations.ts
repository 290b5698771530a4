/** What the editor draws on top of the script: placements, collectives, the error, and the lit lines. */

import {
  type Extension,
  type Line,
  RangeSet,
  type RangeValue,
  StateEffect,
  StateField,
  type Text,
} from "@codemirror/state";
import { Decoration, EditorView, GutterMarker, gutter, WidgetType } from "@codemirror/view";
import type { Problem } from "../api/client";
import type { Move } from "../api/documents";
import { moveName } from "../format";
import type { Plan } from "../plan/plan";
import { isPartial, isSplit, movesOf, type Tensor } from "../plan/tensor";

/** Marks that are rebuilt by the `show` effect, and that follow the text through edits in between. */
function markLayer<Input, Mark extends RangeValue>(
  build: (input: Input, text: Text) => RangeSet<Mark>,
  provide: (field: StateField<RangeSet<Mark>>) => Extension,
) {
  const replace = StateEffect.define<Input>();
  const extension = StateField.define<RangeSet<Mark>>({
    create: () => RangeSet.empty,
    update(marks, transaction) {
      const effect = transaction.effects.find((effect) => effect.is(replace));
      return effect ? build(effect.value, transaction.newDoc) : marks.map(transaction.changes);
    },
    provide,
  });
  return { extension, show: (input: Input) => replace.of(input) };
}

const lineOf = (text: Text, line: number | null | undefined) => (line && line <= text.lines ? text.line(line) : null);

function textElement(className: string, text: string): HTMLElement {
  return Object.assign(document.createElement("span"), { className, textContent: text });
}

class MoveBadge extends WidgetType {
  constructor(readonly move: Move) {
    super();
  }

  override toDOM(): HTMLElement {
    return textElement(`move-badge ${this.move.kind}`, moveName(this.move));
  }

  /** The editor then puts the cursor on the badge's line. Left to itself, Firefox does not always. */
  override ignoreEvent(): boolean {
    return false;
  }
}

/** Shows the placement of the last tensor that a line makes, and of all of them as a tooltip.
 * Among parameters none is the line's result, so there it says whose placement it is. */
class PlacementMarker extends GutterMarker {
  constructor(readonly tensors: Tensor[]) {
    super();
  }

  override toDOM(): HTMLElement {
    const last = this.tensors.at(-1);
    const owner = last && last.role !== "activation" && this.tensors.length > 1 ? `${last.name}: ` : "";
    const element = textElement("placement", owner + (last?.placement ?? ""));
    element.dataset.split = String(last !== undefined && isSplit(last));
    element.dataset.partial = String(isPartial(last?.placement ?? ""));
    element.title = this.tensors.map(({ name, placement }) => `${name}: ${placement}`).join("\n");
    return element;
  }
}

function tensorsByLine(plan: Plan, text: Text): [Line, Tensor[]][] {
  const byNumber = new Map<number, Tensor[]>();
  for (const tensor of plan.tensors.values()) {
    // What training derives has the line of its forward op, but the script does not say it.
    const number = tensor.origin ? undefined : lineOf(text, tensor.line)?.number;
    if (number) byNumber.set(number, [...(byNumber.get(number) ?? []), tensor]);
  }
  return [...byNumber].map(([number, tensors]) => [text.line(number), tensors]);
}

export const placementGutter = markLayer<Plan, GutterMarker>(
  (plan, text) => {
    const markers = tensorsByLine(plan, text).map(([line, tensors]) => new PlacementMarker(tensors).range(line.from));
    return RangeSet.of(markers, true);
  },
  (field) => gutter({ class: "placement-gutter", side: "after", markers: (view) => view.state.field(field) }),
);

export const moveBadges = markLayer<Plan, Decoration>(
  (plan, text) => {
    const badges = tensorsByLine(plan, text).flatMap(([line, tensors]) =>
      tensors
        .flatMap(movesOf)
        .map((move) => Decoration.widget({ widget: new MoveBadge(move), side: 1 }).range(line.to)),
    );
    return Decoration.set(badges, true);
  },
  (field) => EditorView.decorations.from(field),
);

export const problemMarks = markLayer<Problem | null, Decoration>(
  (problem, text) => {
    const line = problem?.line ? text.line(Math.min(problem.line, text.lines)) : null;
    if (!problem || !line) return Decoration.none;
    const column = Math.max(0, Math.min((problem.column ?? 1) - 1, line.length - 1));
    const token = line.text.slice(column).match(/^\s*([\w.]+|.)/)?.[0];
    const from = line.from + column;
    // The style sheet draws it. A block widget would take over the line's break, which typing beside it then deletes.
    const message = Decoration.line({ attributes: { "data-error": problem.message.replaceAll("`", "") } });
    const underline = token ? [Decoration.mark({ class: "error-token" }).range(from, from + token.length)] : [];
    return Decoration.set([...underline, message.range(line.from)], true);
  },
  (field) => EditorView.decorations.from(field),
);

export const litLines = markLayer<Record<"selected" | "hovered", number[]>, Decoration>(
  (lines, text) => {
    const marks = Object.entries(lines).flatMap(([light, numbers]) =>
      [...new Set(numbers)].flatMap((number) => {
        const line = lineOf(text, number);
        return line ? [Decoration.line({ class: `line-${light}` }).range(line.from)] : [];
      }),
    );
    return Decoration.set(marks, true);
  },
  (field) => EditorView.decorations.from(field),
);
