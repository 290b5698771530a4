import { useState } from "preact/hooks";
import { scene } from "../graph/scene";
import { Remedy } from "../parts/Awaited";
import { Sentence } from "../parts/Sentence";
import { storageFailure } from "../state/recent";
import {
  activity,
  activityProblem,
  editRemark,
  editRequest,
  exampleList,
  plan,
  planning,
  request,
  undo,
} from "../state/store";
import { ActivityFailure, noticeClass } from "./ActivityFailure";

/** What is going on, and what went wrong. Notices float, so nothing moves under the pointer when one appears. */
export function Notices() {
  const problem = planning.problem.value;
  // Typing another script leaves the old one's sizes behind, and those are out of sight in a menu.
  const dims = request.value?.dims ?? [];
  const namesDimension = ([name]: readonly [string, number]) =>
    !problem?.line && problem?.message.includes(`\`${name}\``);
  return (
    <div class="notices">
      {activity.value && (
        <div class="notice busy of-opening" role="status">
          {activity.value}
        </div>
      )}
      {activityProblem.value && <ActivityFailure problem={activityProblem.value} />}
      {storageFailure.value && <NotKept isFull={storageFailure.value === "full"} />}
      {editRemark.value && <Remark text={editRemark.value} />}
      {problem && (
        <div class={noticeClass(problem)} role="alert">
          <p>
            {problem.line && <strong>Line {problem.line}: </strong>}
            <Sentence isPlain text={problem.message} />
            {plan.value && <span class="hint">Showing the last plan that worked.</span>}
          </p>
          {dims.some(namesDimension) && (
            <button type="button" class="button small" onClick={() => editRequest({ dims: [] })}>
              Reset dimensions
            </button>
          )}
          <Remedy source={planning} />
        </div>
      )}
      {exampleList.problem.value && request.value && (
        <div class="notice failure of-opening" role="alert">
          <p>The examples could not be fetched. {exampleList.problem.value.message}</p>
          <Remedy source={exampleList} />
        </div>
      )}
      {scene.problem.value && (
        <div class="notice failure" role="alert">
          <p>The graph could not be laid out: {scene.problem.value.message}</p>
        </div>
      )}
    </div>
  );
}

function Remark({ text }: { text: string }) {
  function dismiss() {
    editRemark.value = "";
  }
  return (
    <div class="notice remark" aria-live="polite">
      <p>
        <Sentence isPlain text={text} />
      </p>
      <button type="button" class="button small" onClick={undo}>
        Take it back
      </button>
      <button type="button" class="button small" onClick={dismiss}>
        Dismiss
      </button>
    </div>
  );
}

function NotKept({ isFull }: { isFull: boolean }) {
  const [isDismissed, setDismissed] = useState(false);
  if (isDismissed) return null;
  return (
    <div class="notice failure" role="alert">
      <p>
        <strong>Your latest work will be lost with this tab.</strong>{" "}
        {isFull
          ? "The browser's storage is full. Remove some recent work under Open, or keep this with Share or Export."
          : "The browser refuses to store it. Keep it with Share, or with Save JSON under Export."}
      </p>
      <button type="button" class="button small" onClick={() => setDismissed(true)}>
        Dismiss
      </button>
    </div>
  );
}
