import { Sentence } from "../parts/Sentence";
import { isApplied, isPresetApplied } from "../state/editing";
import { requestOf } from "../state/opening";
import { edits, examples, plan, redo, request, title, undo } from "../state/store";
import { Editor } from "./Editor";
import { ModelFacts } from "./ModelFacts";
import { ModuleTree } from "./ModuleTree";
import { Rules } from "./Rules";

export function ProgramPane() {
  const source = request.value?.program.source ?? plan.value?.source ?? null;
  const example = examples.value.find((example) => example.title === title.value);
  // A model's lesson is about its rules, and would be wrong of others.
  const model = plan.value?.model;
  const isAsOpened = example && [example.request, requestOf(example)].some(isApplied);
  const lesson = (model && !isAsOpened ? model.presets.find(isPresetApplied) : example)?.lesson;
  const { done, undone } = edits.value;
  return (
    <section class="pane program" aria-label="Program">
      <header class="pane-header">
        <h2 title={title.value}>{title.value || "Program"}</h2>
        <span class="history">
          <button type="button" class="button small" title="Ctrl+Z" aria-disabled={!done.length} onClick={undo}>
            Undo
          </button>
          <button type="button" class="button small" title="Ctrl+Shift+Z" aria-disabled={!undone.length} onClick={redo}>
            Redo
          </button>
        </span>
      </header>
      {lesson && (
        <p class="lesson">
          <Sentence text={lesson} />
        </p>
      )}
      {model && <ModelFacts model={model} />}
      {source !== null ? (
        <Editor source={source} />
      ) : plan.value ? (
        <ModuleTree plan={plan.value} />
      ) : (
        <span class="spacer" />
      )}
      <Rules />
    </section>
  );
}
