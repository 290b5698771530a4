/** Handing something to the user: on the clipboard, or as a file. */

/** Long enough for a browser to start reading the file. */
const DOWNLOAD_MS = 60_000;

export const CLIPBOARD_CLOSED = "The browser keeps its clipboard closed. Copy the text from here.";

/** Whether it worked. Browsers offer the clipboard only to secure pages, and may refuse it even there. */
export async function copyText(text: string): Promise<boolean> {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    return false;
  }
}

export function saveFile(blob: Blob, name: string): void {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
}
