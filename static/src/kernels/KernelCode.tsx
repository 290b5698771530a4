import type { Kernel } from "../api/reports";
import type { Language } from "../parts/highlighting";
import { Listing } from "../parts/Listing";
import { Progress } from "../parts/Progress";
import { Segmented } from "../parts/Segmented";
import { Sentence } from "../parts/Sentence";
import { isActive } from "../state/jobs";
import { editedTiming, editSchedule, isEdited, retime, retimingOf } from "./drafts";
import { EditedSchedule } from "./EditedSchedule";
import { chosenStage } from "./state";

function stagesOf({ target, trace }: Kernel, code: Kernel["code"]) {
  const [family] = target.split(":");
  const stages: [keyof Kernel["code"], string, Language][] = [
    ["loops", "Loops", "script"],
    ["schedule", "Schedule", "schedule"],
    ["llvm", "LLVM IR", "llvm"],
    family === "vulkan" ? ["asm", "WGSL", "wgsl"] : ["asm", family === "cuda" ? "PTX" : "Assembly", "assembly"],
    ["report", "ptxas", "report"],
  ];
  return stages.flatMap(([value, label, language]) =>
    code[value] || (value === "schedule" && trace) ? [{ value, label, language, text: code[value] ?? "" }] : [],
  );
}

/** The kernel at each stage of its lowering that its target has. Looking at an edit's code compiles and times it. */
export function KernelCode({ kernel }: { kernel: Kernel }) {
  const hasEdit = Boolean(kernel.trace) && isEdited(kernel);
  const edited = hasEdit ? editedTiming(kernel)?.code : undefined;
  const stages = stagesOf(kernel, edited ?? kernel.code);
  const shown = stages.find(({ value }) => value === chosenStage.value) ?? stages[0];
  if (!shown) return <p class="placeholder">This target calls a library, so there is no code to show.</p>;
  return (
    <>
      <div class="report-bar">
        <Segmented
          label="Code"
          options={stages}
          value={shown.value}
          onChoose={(value) => {
            chosenStage.value = value;
            if (hasEdit && value !== "schedule" && !retimingOf(kernel)) retime(kernel);
          }}
        />
        {edited && <p class="hint">Your edit</p>}
      </div>
      {shown.value === "schedule" && kernel.trace ? (
        <EditedSchedule kernel={kernel} />
      ) : hasEdit && !edited ? (
        <MissingCode kernel={kernel} />
      ) : (
        <Listing
          label={`${shown.label} of ${kernel.name}`}
          text={shown.text.trimEnd()}
          language={shown.language}
          isWrapped={shown.value === "loops" || shown.value === "report"}
        />
      )}
    </>
  );
}

function showSchedule(): void {
  chosenStage.value = "schedule";
}

/** The code from before the edit must not pass for the edit's. */
function MissingCode({ kernel }: { kernel: Kernel }) {
  const job = retimingOf(kernel);
  const refusal = job?.error ?? editedTiming(kernel)?.error;
  if (job && isActive(job)) {
    return (
      <div class="missing-code">
        <Progress job={job} />
      </div>
    );
  }
  return (
    <div class="missing-code">
      <p class={refusal ? "callout failure message" : "callout"} role="status">
        <Sentence isPlain text={refusal ?? "Your edit of the schedule has not been compiled yet."} />
      </p>
      <div class="actions">
        <button type="button" class="button" onClick={refusal ? showSchedule : () => retime(kernel)}>
          {refusal ? "Correct the schedule" : "Compile the edit"}
        </button>
        <button type="button" class="button" onClick={() => editSchedule(kernel)}>
          Revert
        </button>
      </div>
    </div>
  );
}
