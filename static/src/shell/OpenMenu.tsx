import { useState } from "preact/hooks";
import { Popover } from "../parts/Popover";
import { openExample, openFile, openHubModel, openNewScript, previousWork, reopen } from "../state/opening";
import { examples } from "../state/store";

export function OpenMenu() {
  return <Popover label="Open">{(close) => <OpenPanel close={close} />}</Popover>;
}

function OpenPanel({ close }: { close: () => void }) {
  const [hub, setHub] = useState("");
  const previous = previousWork.value;

  function choose<Choice>(openIt: (choice: Choice) => unknown, choice: Choice | undefined) {
    if (!choice) return;
    openIt(choice);
    close();
  }

  return (
    <div class="open-panel">
      <section>
        <h2>Examples</h2>
        {examples.value.map((example) => (
          <button key={example.name} type="button" class="option" onClick={() => choose(openExample, example)}>
            <strong>{example.title}</strong>
            <span class="muted">{example.lesson.replaceAll("`", "")}</span>
          </button>
        ))}
      </section>
      <section>
        <h2>Your program</h2>
        <label class="file-picker">
          <strong>Choose a file</strong>
          <span class="muted">An ONNX model or a script. You can also drop one anywhere on the page.</span>
          <input type="file" onChange={(event) => choose(openFile, event.currentTarget.files?.[0])} />
        </label>
        <button type="button" class="option" onClick={() => choose(openNewScript, true)}>
          <strong>New script</strong>
          <span class="muted">No rules yet: type or paste over it.</span>
        </button>
        <h2>Hugging Face hub</h2>
        <form
          class="inline-form"
          onSubmit={(event) => {
            event.preventDefault();
            choose(openHubModel, hub.trim());
          }}
        >
          <input
            aria-label="Hub id"
            placeholder="owner/model"
            required
            spellcheck={false}
            value={hub}
            onInput={(event) => setHub(event.currentTarget.value)}
          />
          <button type="submit" class="button">
            Fetch
          </button>
        </form>
        <p class="hint">
          A repository with an ONNX file, such as{" "}
          <button type="button" class="tensor-link" onClick={() => choose(openHubModel, "Xenova/all-MiniLM-L6-v2")}>
            Xenova/all-MiniLM-L6-v2
          </button>
        </p>
        {previous && (
          <>
            <h2>Before this</h2>
            <button type="button" class="option" onClick={() => choose(reopen, previous)}>
              <strong>Back to {previous.view.title}</strong>
              <span class="muted">As you left it, with your edits.</span>
            </button>
          </>
        )}
      </section>
    </div>
  );
}
