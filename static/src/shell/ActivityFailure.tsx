import type { Problem } from "../api/client";
import { formatSizes } from "../format";
import { Sentence } from "../parts/Sentence";
import { RefusedModel, retryWithDimensions } from "../state/opening";
import { activityProblem } from "../state/store";
import { SizesForm } from "./SizesForm";

/** A server that is busy, or that wants its token, has not failed. */
export const noticeClass = ({ needsToken, isBusy }: Problem) => (needsToken || isBusy ? "notice" : "notice failure");

/** Why something that the user asked for was not done, with the ways on that might help. */
export function ActivityFailure({ problem }: { problem: Problem }) {
  const refused = problem instanceof RefusedModel ? problem : null;
  function dismiss() {
    activityProblem.value = null;
  }
  return (
    <div class={`${noticeClass(problem)} of-opening`} role="alert">
      <div>
        {refused && <strong>{refused.work.view.title} did not open.</strong>}
        <p>
          <Sentence isPlain text={problem.message} />
        </p>
        {refused?.blamesDimensions && (
          <details open={Boolean(refused.work.request.dims)}>
            <summary>Try other dimensions</summary>
            <SizesForm
              label="Dimensions"
              example="batch=2, seq=32"
              initial={formatSizes(refused.work.request.dims ?? [])}
              describe={() => "A default size may not suit the model: a sequence can be too long for it."}
              onApply={(dims) => retryWithDimensions(refused, dims)}
            />
          </details>
        )}
      </div>
      {problem.retry && (
        <button type="button" class="button small" onClick={problem.retry}>
          Try again
        </button>
      )}
      <button type="button" class="button small" onClick={dismiss}>
        Dismiss
      </button>
    </div>
  );
}
