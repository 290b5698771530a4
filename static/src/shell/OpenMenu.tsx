import { type Signal, signal } from "@preact/signals";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { looksLikeCommand, offerCommand } from "../export/CommandDialog";
import { InvitationCard } from "../finder/layouts/Invitation";
import { Popover } from "../parts/Popover";
import { openExample, openFiles, openHubModel, openNewScript, openRecent, openText } from "../state/opening";
import { isOpenMenuShown, textToOpen } from "../state/pasting";
import { activity, activityProblem, opening } from "../state/store";
import { ActivityFailure } from "./ActivityFailure";
import { Gallery } from "./Gallery";
import { RecentWork } from "./RecentWork";

const HUB_EXAMPLES = ["Xenova/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"];

const hubToOpen = signal("");

export function OpenMenu() {
  return (
    <Popover label="Open" shown={isOpenMenuShown}>
      {(close) => <OpenPanel close={close} />}
    </Popover>
  );
}

/** What was typed stays in its field, with the panel open and the refusal under it, until it has opened. */
function OpenPanel({ close }: { close: () => void }) {
  const [tried, setTried] = useState(textToOpen.value && activityProblem.value ? textToOpen : null);
  const textField = useRef<HTMLTextAreaElement>(null);
  const openedBefore = useRef(opening.value);
  useLayoutEffect(() => {
    if (tried === textToOpen) textField.current?.focus();
  }, []);
  useLayoutEffect(() => {
    if (!tried || opening.value === openedBefore.current) return;
    tried.value = "";
    close();
  }, [opening.value]);

  function choose<Choice>(openIt: (choice: Choice) => unknown, choice: Choice) {
    openIt(choice);
    close();
  }
  const submits = (openIt: (text: string) => unknown, field: Signal<string>) => (event: Event) => {
    event.preventDefault();
    if (field === textToOpen && looksLikeCommand(field.value)) return choose(offerCommand, field.value);
    openedBefore.current = opening.value;
    setTried(field);
    openIt(field.value);
  };
  const edits = (field: Signal<string>) => ({
    required: true,
    spellcheck: false,
    value: field.value,
    onInput: ({ currentTarget }: { currentTarget: { value: string } }) => {
      field.value = currentTarget.value;
    },
  });

  return (
    <div class="open-panel">
      <Gallery onChoose={(example) => choose(openExample, example)}>
        <InvitationCard onChosen={close} />
      </Gallery>
      <section class="own-program">
        <RecentWork onChoose={(id) => (id ? choose(openRecent, id) : close())} />
        <h2>Your program</h2>
        <label class="file-picker">
          <strong>Choose a file</strong>
          <span class="muted">A script, a config.json, PyTorch's .pt2, or ONNX with its data. Or drop it here.</span>
          <input
            type="file"
            multiple
            onChange={({ currentTarget: { files } }) => files?.length && choose(openFiles, [...files])}
          />
        </label>
        <form class="paste-form" onSubmit={submits(openText, textToOpen)}>
          <textarea
            ref={textField}
            aria-label="Text to open"
            placeholder="Paste a script, a config.json, a request or a launch command"
            {...edits(textToOpen)}
          />
          <button type="button" class="button" onClick={() => choose(openNewScript, undefined)}>
            New script
          </button>
          <button type="submit" class="button">
            Open the text
          </button>
        </form>
        {tried === textToOpen && <Outcome />}
        <h2>Hugging Face hub</h2>
        <form class="inline-form" onSubmit={submits(openHubModel, hubToOpen)}>
          <input aria-label="Hub id" placeholder="owner/model or address" {...edits(hubToOpen)} />
          <button type="submit" class="button">
            Fetch
          </button>
        </form>
        {tried === hubToOpen && <Outcome />}
        <p class="hint">A language model, or a repository with an ONNX file:</p>
        {HUB_EXAMPLES.map((id) => (
          <button key={id} type="button" class="tensor-link" onClick={() => choose(openHubModel, id)}>
            {id}
          </button>
        ))}
      </section>
    </div>
  );
}

function Outcome() {
  const host = useRef<HTMLDivElement>(null);
  const problem = activityProblem.value;
  useLayoutEffect(() => {
    host.current?.scrollIntoView({ block: "nearest" });
  }, [problem]);
  return (
    <div class="open-outcome" ref={host}>
      {problem ? <ActivityFailure problem={problem} /> : <p class="hint">{activity.value}</p>}
    </div>
  );
}
