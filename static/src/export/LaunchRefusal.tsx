import { Awaited } from "../parts/Awaited";
import { Sentence } from "../parts/Sentence";
import { plainDegrees } from "../plan/degrees";
import { plainWorkload, workloadOf } from "../plan/workload";
import { editRequest, planning, request } from "../state/store";
import { switchWorkload } from "../state/workload";
import { type Launcher, launchCheck, preview, suits } from "./formats";

/** Why a framework has no settings for the plan, with the change that would mend it. */
export function LaunchRefusal({ launcher }: { launcher: Launcher }) {
  const [asked, check] = [request.value, launchCheck.current.value];
  if (!asked || !check?.refusal) return <Awaited source={preview} message="" />;
  const { refusal, nearest } = check;

  function takeNearest() {
    if (!nearest) return;
    const dims = Object.entries({ ...planning.current.value?.dims, batch: nearest.batch });
    const workload = plainWorkload({ ...workloadOf(asked), microbatches: nearest.microbatches });
    editRequest({ parallel: plainDegrees(nearest.parallel), mesh: undefined, shard: [], workload, dims });
  }

  return (
    <div class="placeholder awaited">
      <p class="message" role="alert">
        <Sentence isPlain text={refusal} />
      </p>
      {nearest && (
        <button type="button" class="button primary" onClick={takeNearest}>
          Use that layout
        </button>
      )}
      {!suits(launcher, asked) && (
        <button type="button" class="button primary" onClick={() => switchWorkload(launcher.kind)}>
          {launcher.kind === "train" ? "Plan training" : "Plan decoding"}
        </button>
      )}
    </div>
  );
}
