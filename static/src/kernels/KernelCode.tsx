import type { Kernel } from "../api/reports";
import type { Language } from "../parts/highlighting";
import { Listing } from "../parts/Listing";
import { Segmented } from "../parts/Segmented";
import { editedTiming, isEdited } from "./drafts";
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

/** The kernel at each stage of its lowering that its target has. Once an edit is timed, the code is the edit's. */
export function KernelCode({ kernel }: { kernel: Kernel }) {
  const edited = kernel.trace && isEdited(kernel) ? editedTiming(kernel)?.code : undefined;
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
          }}
        />
        {edited && <p class="hint">Your edit</p>}
      </div>
      {shown.value === "schedule" && kernel.trace ? (
        <EditedSchedule kernel={kernel} />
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
