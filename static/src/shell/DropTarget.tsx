import { useEffect, useState } from "preact/hooks";
import { openFiles } from "../state/opening";
import { openPasted } from "../state/pasting";

/**
 * Makes the whole window take dropped files, and a program pasted outside any field.
 * It hears both before the editor does, which would paste the file's bytes, and which redraws the line under a paste,
 * so that the paste's target is no longer inside it.
 */
export function DropTarget() {
  const [isOver, setOver] = useState(false);

  useEffect(() => {
    function onDrag(event: DragEvent) {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      event.stopPropagation();
      setOver(event.type === "dragover" || (event.type === "dragleave" && event.relatedTarget !== null));
      const files = [...event.dataTransfer.files];
      if (event.type === "drop" && files.length > 0) openFiles(files);
    }
    function onPaste(event: ClipboardEvent) {
      const text = event.clipboardData?.getData("text/plain") ?? "";
      const isInField = event.target instanceof Element && event.target.closest("input, textarea, .cm-editor");
      if (isInField || !/^\s*\{|\bdef \w+\(/.test(text)) return;
      event.preventDefault();
      openPasted(text);
    }
    const listeners = new AbortController();
    const options = { capture: true, signal: listeners.signal };
    document.addEventListener("paste", onPaste, options);
    for (const type of ["dragover", "dragleave", "drop"] as const) {
      window.addEventListener(type, onDrag, options);
    }
    return () => listeners.abort();
  }, []);

  return isOver ? <div class="drop-target">Drop a script, a config.json, a .pt2 or ONNX with its data</div> : null;
}
