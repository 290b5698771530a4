import { useEffect, useState } from "preact/hooks";
import { openFile } from "../state/opening";

/** Makes the whole window take a dropped file. It captures the events, or the editor would paste the file's bytes. */
export function DropTarget() {
  const [isOver, setOver] = useState(false);

  useEffect(() => {
    function onDrag(event: DragEvent) {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      event.stopPropagation();
      setOver(event.type === "dragover" || (event.type === "dragleave" && event.relatedTarget !== null));
      const file = event.dataTransfer.files[0];
      if (event.type === "drop" && file) openFile(file);
    }
    const listeners = new AbortController();
    for (const type of ["dragover", "dragleave", "drop"] as const) {
      window.addEventListener(type, onDrag, { capture: true, signal: listeners.signal });
    }
    return () => listeners.abort();
  }, []);

  return isOver ? <div class="drop-target">Drop an ONNX model or a script to open it</div> : null;
}
