/** What stands in for something that has not loaded. */

import { askForToken } from "../api/token";
import type { Resource } from "../state/resource";
import { Sentence } from "./Sentence";

type Source = Pick<Resource<unknown, unknown>, "problem" | "retry">;

/** `message` while it loads, or else why it failed. */
export function Awaited({ source, message }: { source: Source; message: string }) {
  const problem = source.problem.value;
  return (
    <div class="placeholder awaited">
      <p class={problem && !problem.needsToken && !problem.isBusy ? "message bad" : "message"}>
        <Sentence text={problem?.message ?? message} />
      </p>
      <Remedy source={source} />
    </div>
  );
}

/** The button that may mend a failure, if one can. */
export function Remedy({ source: { problem, retry } }: { source: Source }) {
  const { needsToken, isTransient } = problem.value ?? {};
  return needsToken || isTransient ? (
    <button type="button" class="button small" onClick={needsToken ? askForToken : retry}>
      {needsToken ? "Enter the token" : "Try again"}
    </button>
  ) : null;
}
