import { Select } from "../parts/Select";
import { Sentence } from "../parts/Sentence";
import { serves, trains } from "../plan/workload";
import { isRevisionOf } from "../plan/written";
import { isApplied, isPresetApplied } from "../state/editing";
import { requestOf } from "../state/opening";
import { shownPlan } from "../state/phase";
import { editRequest, edits, examples, plan, redo, request, title, undo } from "../state/store";
import { Editor } from "./Editor";
import { ModelFacts } from "./ModelFacts";
import { ModuleTree } from "./ModuleTree";
import { Rules } from "./Rules";

export function ProgramPane() {
  const source = request.value?.program.source ?? plan.value?.source ?? null;
  const titled = examples.value.find((example) => example.title === title.value);
  // A script that was typed over an example is no longer what its lesson is about.
  const isTypedOver =
    titled?.request.program.source && !isRevisionOf({ program: titled.request.program }, source ?? "");
  const example = isTypedOver ? undefined : titled;
  // A model's lesson is about its rules, and would be wrong of others.
  const model = plan.value?.model;
  const isAsOpened = example && [example.request, requestOf(example)].some(isApplied);
  const forward = model && !isAsOpened ? model.presets.find(isPresetApplied) : example;
  // A lesson counts the collectives of one workload. One on training or serving asks for changes, and stays through them.
  const suits = [trains, serves].every((does) => does(request.value) === does(example?.request ?? null));
  const lesson = suits ? (trains(request.value) || serves(request.value) ? example : forward)?.lesson : undefined;
  const { done, undone } = edits.value;
  return (
    <section class="pane program" aria-label="Program">
      <header class="pane-header">
        <h2 title={title.value}>{title.value || "Program"}</h2>
        <EntryChoice />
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
      ) : shownPlan.value ? (
        <ModuleTree key={shownPlan.value.root.key} plan={shownPlan.value} />
      ) : (
        <span class="spacer" />
      )}
      <Rules />
    </section>
  );
}

/** Which function to plan, for a script that has several. */
function EntryChoice() {
  const [program, entries] = [request.value?.program, plan.value?.entries];
  if (!program || !entries?.[0]) return null;
  return (
    <Select
      label="Function"
      options={entries.map((name) => [name, name])}
      value={program.entry ?? entries[0]}
      onChange={(entry) => editRequest({ program: { ...program, entry } })}
    />
  );
}
