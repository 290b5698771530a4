import { useEffect, useRef, useState } from "preact/hooks";
import { Problem } from "../api/client";
import { copyText } from "../parts/handover";
import { Popover } from "../parts/Popover";
import { createLink } from "../state/session";

export function ShareButton() {
  return (
    <Popover label="Share" isAction>
      {() => <SharePanel />}
    </Popover>
  );
}

function SharePanel() {
  const [url, setUrl] = useState("");
  const [problem, setProblem] = useState<Problem | null>(null);
  const [copyLabel, setCopyLabel] = useState("Copy");
  const field = useRef<HTMLInputElement>(null);

  function save() {
    setProblem(null);
    createLink().then(setUrl, (error) => setProblem(Problem.from(error)));
  }
  useEffect(save, []);
  useEffect(() => field.current?.select(), [url]);

  async function copy() {
    field.current?.select();
    setCopyLabel((await copyText(url)) ? "Copied" : "Press Ctrl+C");
  }

  return (
    <div class="small-panel share-panel">
      <h2>Link to this view</h2>
      {url && (
        <div class="inline-form">
          <input ref={field} aria-label="Link" readOnly value={url} />
          <button type="button" class="button" onClick={copy}>
            {copyLabel}
          </button>
        </div>
      )}
      <p class={problem && !problem.needsToken ? "hint bad message" : "hint"} aria-live="polite">
        {problem?.message ??
          (url ? "Anyone who can reach this server can open it. Later edits do not change it." : "Saving…")}
      </p>
      {(problem?.isTransient || problem?.needsToken) && (
        <button type="button" class="button" onClick={save}>
          Try again
        </button>
      )}
    </div>
  );
}
