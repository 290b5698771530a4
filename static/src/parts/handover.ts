/** Handing something to the user: on the clipboard, or as a file. */

/** Long enough for a browser to start reading the file. */
const DOWNLOAD_MS = 60_000;

export const CLIPBOARD_CLOSED = "The browser keeps its clipboard closed. Copy the text from here.";

/** Whether it worked. A browser may refuse. */
export async function copyText(text: string): Promise<boolean> {
  if (!isSecureContext) return copyByCommand(text);
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    return false;
  }
}

/** A page that is served over plain HTTP has no `navigator.clipboard`. */
function copyByCommand(text: string): boolean {
  function write(event: ClipboardEvent) {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
    event.stopPropagation();
  }
  addEventListener("copy", write, { capture: true });
  const isCopied = document.execCommand("copy");
  removeEventListener("copy", write, { capture: true });
  return isCopied;
}

export function saveFile(blob: Blob, name: string): void {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
}
