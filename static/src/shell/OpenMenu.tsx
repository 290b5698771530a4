import { useState } from "preact/hooks";
import { looksLikeCommand, offerCommand } from "../export/CommandDialog";
import { InvitationCard } from "../finder/layouts/Invitation";
import { Popover } from "../parts/Popover";
import { hubIdOf, openExample, openFile, openHubModel, openNewScript, openRecent, openText } from "../state/opening";
import { Gallery } from "./Gallery";
import { RecentWork } from "./RecentWork";

const HUB_EXAMPLES = ["Xenova/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"];

export function OpenMenu() {
  return <Popover label="Open">{(close) => <OpenPanel close={close} />}</Popover>;
}

function OpenPanel({ close }: { close: () => void }) {
  const [hub, setHub] = useState("");
  const [pasted, setPasted] = useState("");

  function choose<Choice>(openIt: (choice: Choice) => unknown, choice: Choice | undefined) {
    if (!choice) return;
    openIt(choice);
    close();
  }
  const submits = (openIt: (text: string) => unknown, text: string) => (event: Event) => {
    event.preventDefault();
    choose(openIt, text);
  };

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
          <span class="muted">A script, an ONNX model or a config.json. Or drop it anywhere on the page.</span>
          <input type="file" onChange={(event) => choose(openFile, event.currentTarget.files?.[0])} />
        </label>
        <form class="paste-form" onSubmit={submits(looksLikeCommand(pasted) ? offerCommand : openText, pasted)}>
          <textarea
            aria-label="Text to open"
            placeholder="Paste a script, a config.json, a request or a launch command"
            required
            spellcheck={false}
            value={pasted}
            onInput={(event) => setPasted(event.currentTarget.value)}
          />
          <button type="button" class="button" onClick={() => choose(openNewScript, true)}>
            New script
          </button>
          <button type="submit" class="button">
            Open the text
          </button>
        </form>
        <h2>Hugging Face hub</h2>
        <form class="inline-form" onSubmit={submits(openHubModel, hubIdOf(hub))}>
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
