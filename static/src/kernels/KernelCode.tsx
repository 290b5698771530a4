import type { Kernel } from "../api/reports";
import { Choice } from "../inspector/Choice";
import type { Language } from "../passes/highlighting";
import { Listing } from "../passes/Listing";
import { detail } from "../state/store";
import { isText } from "../state/view";

const chosenStage = detail("kernels.code", "loops", isText);

function stagesOf({ target, code }: Kernel) {
  const [family] = target.split(":");
  const stages: [keyof Kernel["code"], string, Language][] = [
    ["loops", "Loops", "script"],
    ["schedule", "Schedule", "schedule"],
    ["llvm", "LLVM IR", "llvm"],
    family === "vulkan" ? ["asm", "WGSL", "wgsl"] : ["asm", family === "cuda" ? "PTX" : "Assembly", "assembly"],
    ["report", "ptxas", "report"],
  ];
  return stages.flatMap(([value, label, language]) =>
    code[value] ? [{ value, label, language, text: code[value] }] : [],
  );
}

/** The kernel at each stage of its lowering that its target has. */
export function KernelCode({ kernel }: { kernel: Kernel }) {
  const stages = stagesOf(kernel);
  const shown = stages.find(({ value }) => value === chosenStage.value) ?? stages[0];
  if (!shown) return <p class="placeholder">This target calls a library, so there is no code to show.</p>;
  return (
    <>
      <div class="report-bar">
        <Choice
          label="Code"
          options={stages}
          value={shown.value}
          onChoose={(value) => {
            chosenStage.value = value;
          }}
        />
      </div>
      <Listing
        label={`${shown.label} of ${kernel.name}`}
        text={shown.text.trimEnd()}
        language={shown.language}
        isWrapped={shown.value === "loops" || shown.value === "report"}
      />
    </>
  );
}
