import { useState } from "preact/hooks";
import { Problem, withToken } from "../api/client";
import { saveFile } from "./handover";

interface Props {
  label: string;
  class: string;
  filename: string;
  load: () => Promise<Blob>;
  onFailure: (problem: Problem) => void;
}

/** A button that saves a file of the server's. A link could not send the token, nor show a refusal. */
export function Download({ label, class: className, filename, load, onFailure }: Props) {
  const [isFetching, setFetching] = useState(false);
  async function download() {
    if (isFetching) return;
    setFetching(true);
    try {
      saveFile(await withToken(load), filename);
    } catch (error) {
      onFailure(Problem.from(error));
    }
    setFetching(false);
  }
  return (
    <button type="button" class={className} aria-disabled={isFetching} onClick={download}>
      {isFetching ? "Downloading…" : label}
    </button>
  );
}
