import { scene } from "../graph/scene";
import { Sentence } from "../parts/Sentence";
import { activity, activityProblem, editRequest, plan, planning } from "../state/store";

/** What is going on, and what went wrong. Notices float, so nothing moves under the pointer when one appears. */
export function Notices() {
  const problem = planning.problem.value;
  return (
    <div class="notices">
      {activity.value && (
        <div class="notice busy" role="status">
          {activity.value}
        </div>
      )}
      {activityProblem.value && (
        <div class="notice failure" role="alert">
          <p>
            <Sentence isPlain text={activityProblem.value.message} />
          </p>
          <button
            type="button"
            class="button small"
            onClick={() => {
              activityProblem.value = null;
            }}
          >
            Dismiss
          </button>
        </div>
      )}
      {problem && (
        <div class="notice failure" role="alert">
          <p>
            {problem.line && <strong>Line {problem.line}: </strong>}
            <Sentence isPlain text={problem.message} />
            {plan.value && <span class="hint">Showing the last plan that worked.</span>}
          </p>
          {problem.isTransient && (
            <button type="button" class="button small" onClick={() => editRequest({})}>
              Try again
            </button>
          )}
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
