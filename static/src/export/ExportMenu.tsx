import { useState } from "preact/hooks";
import { Problem } from "../api/client";
import type { PlanRequest } from "../api/documents";
import { CLIPBOARD_CLOSED, copyText, saveFile } from "../parts/handover";
import { Popover } from "../parts/Popover";
import { serves, trains } from "../plan/workload";
import { plan, planning, request, tab, title } from "../state/store";
import { offerCommand } from "./CommandDialog";
import { FORMATS, LAUNCHERS, shownFormat, suits } from "./formats";
import { hasPicture, pictureOfView, toPng, toSvg } from "./pictures";
import { asCurl, asJson, asPython, readsToken } from "./snippets";

export function ExportMenu() {
  return (
    <Popover label="Export" isAction>
      {(close) => request.value && <ExportPanel request={request.value} close={close} />}
    </Popover>
  );
}

function download(blob: Blob, ending: string): void {
  const stem = title.value.replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "") || "axiscope";
  saveFile(blob, `${stem.slice(0, 60)}-${ending}`);
}

function ExportPanel({ request, close }: { request: PlanRequest; close: () => void }) {
  const [status, setStatus] = useState<string | Problem>("");
  const [snippet, setSnippet] = useState("");
  const canDraw = hasPicture();

  async function savePicture(format: "svg" | "png") {
    setStatus("Drawing…");
    try {
      const picture = await pictureOfView();
      download(format === "svg" ? toSvg(picture) : await toPng(picture), `${tab.value}.${format}`);
      setStatus(`Saved the whole view as ${format.toUpperCase()}.`);
    } catch (error) {
      setStatus(Problem.from(error));
    }
  }

  async function copy(text: string) {
    setSnippet(text);
    setStatus((await copyText(text)) ? "Copied." : CLIPBOARD_CLOSED);
  }

  function show(format: string) {
    close();
    shownFormat.value = format;
  }

  const action = (label: string, onClick: () => void, isOffered = true) => (
    <button type="button" class="button" disabled={!isOffered} onClick={onClick}>
      {label}
    </button>
  );
  const options = (formats: readonly { id: string; name: string; gives: string }[]) => (
    <div class="export-formats">
      {formats.map(({ id, name, gives }) => (
        <button key={id} type="button" class="option" onClick={() => show(id)}>
          <strong>{name}</strong>
          <span class="muted">{gives}</span>
        </button>
      ))}
    </div>
  );
  const suited = LAUNCHERS.filter((launcher) => suits(launcher, request));
  return (
    <div class="small-panel export-panel">
      {plan.value?.model && (
        <>
          <h2>Launch settings</h2>
          {options(suited.length ? suited : LAUNCHERS)}
          <div class="inline-form">
            {action("Read a command…", () => {
              close();
              offerCommand();
            })}
          </div>
        </>
      )}
      <h2>The plan, to take home</h2>
      {(trains(request) || serves(request)) && (
        <p class="hint">
          The report covers the {trains(request) ? "training step" : "step with its cache"}. The others here are of the
          forward pass alone.
        </p>
      )}
      {options(FORMATS)}
      <h2>Picture of this view</h2>
      <div class="inline-form">
        {action("Save SVG", () => savePicture("svg"), canDraw)}
        {action("Save PNG", () => savePicture("png"), canDraw)}
      </div>
      {!canDraw && <p class="hint">Graph, Axes and Sharding have pictures.</p>}
      {canDraw && planning.problem.value && <p class="hint">It is of the last plan that worked.</p>}
      <h2>The request, for scripts</h2>
      <div class="inline-form">
        {action("Copy as curl", () => copy(asCurl(request)))}
        {action("Copy as Python", () => copy(asPython(request, title.value)))}
        {action("Save JSON", () => download(new Blob([asJson(request)]), "request.json"))}
      </div>
      {readsToken(request) && (
        <p class="hint">
          If this server has a token, set <code>AXISCOPE_TOKEN</code> in the shell where you run curl.
        </p>
      )}
      {snippet && (
        <textarea aria-label="Copied text" readOnly value={snippet} onFocus={(event) => event.currentTarget.select()} />
      )}
      <p class={status instanceof Problem ? "hint bad" : "hint"} role="status">
        {status instanceof Problem ? status.message : status}
      </p>
    </div>
  );
}
