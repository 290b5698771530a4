import { useState } from "preact/hooks";
import { Problem } from "../api/client";
import type { PlanRequest } from "../api/documents";
import { Popover } from "../parts/Popover";
import { request, tab, title } from "../state/store";
import { hasPicture, pictureOfView } from "./pictures";
import { asCurl, asJson, asPython } from "./snippets";
import { toPng } from "./standalone";

/** Long enough for a browser to start reading the file. */
const DOWNLOAD_MS = 60_000;

export function ExportMenu() {
  return (
    <Popover label="Export" isAction>
      {() => request.value && <ExportPanel request={request.value} />}
    </Popover>
  );
}

function download(blob: Blob, ending: string): void {
  const stem = title.value.replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "") || "axiscope";
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: `${stem.slice(0, 60)}-${ending}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
}

function ExportPanel({ request }: { request: PlanRequest }) {
  const [status, setStatus] = useState<string | Problem>("");
  const [snippet, setSnippet] = useState("");
  const canDraw = hasPicture();

  async function savePicture(format: "svg" | "png") {
    setStatus("Drawing…");
    try {
      const picture = await pictureOfView();
      download(format === "svg" ? picture.svg : await toPng(picture), `${tab.value}.${format}`);
      setStatus(`Saved the whole view as ${format.toUpperCase()}.`);
    } catch (error) {
      setStatus(Problem.from(error));
    }
  }

  async function copy(text: string) {
    setSnippet(text);
    try {
      await navigator.clipboard.writeText(text);
      setStatus("Copied.");
    } catch {
      // Browsers offer the clipboard only to secure pages, and may refuse it even there.
      setStatus("The browser keeps its clipboard closed. Copy the text from here.");
    }
  }

  const action = (label: string, onClick: () => void, isOffered = true) => (
    <button type="button" class="button" disabled={!isOffered} onClick={onClick}>
      {label}
    </button>
  );
  return (
    <div class="small-panel export-panel">
      <h2>Picture of this view</h2>
      <div class="inline-form">
        {action("Save SVG", () => savePicture("svg"), canDraw)}
        {action("Save PNG", () => savePicture("png"), canDraw)}
      </div>
      {!canDraw && <p class="hint">Graph, Axes and Sharding have pictures.</p>}
      <h2>The request, for scripts</h2>
      <div class="inline-form">
        {action("Copy as curl", () => copy(asCurl(request, location.origin)))}
        {action("Copy as Python", () => copy(asPython(request, title.value)))}
        {action("Save JSON", () => download(new Blob([asJson(request)]), "request.json"))}
      </div>
      {snippet && (
        <textarea aria-label="Copied text" readOnly value={snippet} onFocus={(event) => event.currentTarget.select()} />
      )}
      <p class={status instanceof Problem ? "hint bad" : "hint"} role="status">
        {status instanceof Problem ? status.message : status}
      </p>
    </div>
  );
}
