import { useState } from "preact/hooks";
import type { Problem } from "../api/client";
import type { PlanRequest } from "../api/documents";
import type { ExportPreview } from "../api/reports";
import { api } from "../api/routes";
import { Awaited } from "../parts/Awaited";
import { Download } from "../parts/Download";
import { CLIPBOARD_CLOSED, copyText } from "../parts/handover";
import { Listing } from "../parts/Listing";
import { Modal } from "../parts/Modal";
import { Segmented } from "../parts/Segmented";
import { Sentence } from "../parts/Sentence";
import { request } from "../state/store";
import { FORMATS, LAUNCHERS, launchCheck, preview, shownFormat, shownLauncher } from "./formats";
import { LaunchRefusal } from "./LaunchRefusal";

function show(format: string | null): void {
  shownFormat.value = format;
}

export function ExportDialog() {
  const [format, exported] = [shownFormat.value, request.value];
  if (!format || !exported) return null;
  const [file, launcher] = [preview.current.value, shownLauncher.value];
  return (
    <Modal label="Export the plan" class="export-dialog" onClose={() => show(null)}>
      <header>
        <h2>{launcher ? "Launch the plan" : "Export the plan"}</h2>
        <Segmented
          label="Format"
          options={(launcher ? LAUNCHERS : FORMATS).map(({ id, name, gives }) => ({
            value: id,
            label: name,
            title: gives,
          }))}
          value={format}
          onChoose={show}
        />
        <button type="button" class="button" onClick={() => show(null)}>
          Close
        </button>
      </header>
      {file ? (
        <ExportedFile key={format} file={file} format={format} request={exported} />
      ) : preview.pending.value || launchCheck.pending.value ? (
        <p class="placeholder">Writing the file…</p>
      ) : launcher ? (
        <LaunchRefusal launcher={launcher} />
      ) : (
        <Awaited source={preview} message="" />
      )}
    </Modal>
  );
}

function ExportedFile({ file, format, request }: { file: ExportPreview; format: string; request: PlanRequest }) {
  const { filename, text, notes } = file;
  const [status, setStatus] = useState<string | Problem>("");
  const isReport = format === "markdown";
  return (
    <>
      {notes.length > 0 && (
        // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, and arrow keys must reach that
        <section class="export-notes callout warning" aria-label="Notes" tabIndex={0}>
          <h3>Before you use it</h3>
          <ul>
            {notes.map((note) => (
              <li key={note}>
                <Sentence isPlain text={note} />
              </li>
            ))}
          </ul>
        </section>
      )}
      {text === null ? (
        <p class="placeholder">This file is not text, so there is nothing to show. Download it to use it.</p>
      ) : (
        <Listing
          label={filename}
          text={text.trimEnd()}
          language={isReport ? "markdown" : shownLauncher.value ? "shell" : "script"}
          isWrapped
        />
      )}
      <footer>
        <code>{filename}</code>
        <p
          class={typeof status === "string" || status.needsToken ? "hint spacer" : "hint spacer bad message"}
          role="status"
        >
          {typeof status === "string" ? status : <Sentence isPlain text={status.message} />}
        </p>
        {text !== null && (
          <button
            type="button"
            class={shownLauncher.value ? "button primary" : "button"}
            onClick={async () => setStatus((await copyText(text)) ? "Copied." : CLIPBOARD_CLOSED)}
          >
            Copy
          </button>
        )}
        <Download
          label="Download"
          class={shownLauncher.value ? "button" : "button primary"}
          filename={filename}
          load={() => api.exportFile(request, format)}
          onFailure={setStatus}
        />
      </footer>
    </>
  );
}
