import { Sentence } from "../parts/Sentence";
import { examples, plan, request, title } from "../state/store";
import { Editor } from "./Editor";
import { ModuleTree } from "./ModuleTree";
import { Rules } from "./Rules";

export function ProgramPane() {
  const source = request.value?.program.source ?? plan.value?.source ?? null;
  const lesson = examples.value.find((example) => example.title === title.value)?.lesson;
  return (
    <section class="pane program" aria-label="Program">
      <header class="pane-header">
        <h2 title={title.value}>{title.value}</h2>
        {plan.value && <span class="muted">{source === null ? "modules" : "script"}</span>}
      </header>
      {lesson && (
        <p class="lesson">
          <Sentence text={lesson} />
        </p>
      )}
      {source !== null ? (
        <Editor initial={source} />
      ) : plan.value ? (
        <ModuleTree plan={plan.value} />
      ) : (
        <span class="spacer" />
      )}
      <Rules />
    </section>
  );
}
