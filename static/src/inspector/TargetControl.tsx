import { laneOf, lanes } from "../devices/places";
import { deviceRules, place } from "../devices/rules";
import { kernelOf, kernels } from "../kernels/state";
import { Segmented } from "../parts/Segmented";
import type { Tensor } from "../plan/tensor";
import { pane, plannedRequest, selectedKernel, tab } from "../state/store";
import type { Tab } from "../state/view";

export function ViewLink({ to, children }: { to: Tab; children: string }) {
  function show() {
    tab.value = to;
    pane.value = "view";
  }
  return (
    <button type="button" class="text-button" onClick={show}>
      {children}
    </button>
  );
}

/** Where the op runs, and in which kernel. Choosing another target writes a rule. */
export function TargetControl({ tensor }: { tensor: Tensor }) {
  const compiled = kernels.latest.value;
  const listed = compiled && compiled.key.planned === plannedRequest.value ? compiled.value.listed : [];
  const kernel = listed.find(({ name }) => name === selectedKernel.value) ?? kernelOf(listed, tensor.name);
  return (
    <section>
      <h3>
        Target <span class="aside">{tensor.device_rule ? "asked for" : "follows its neighbours"}</span>
      </h3>
      <Segmented
        label="Target"
        isCode
        options={lanes.value.map((lane) => ({ value: lane, label: lane }))}
        value={laneOf(tensor.device)}
        onChoose={(lane) => place([tensor.name], lane)}
      />
      {kernel && (
        <dl class="facts">
          <dt>Kernel</dt>
          <dd>
            <code>{kernel.name.split(".").slice(-2).join(".")}</code>
          </dd>
          <dt>Implementation</dt>
          <dd>
            <code>{kernel.implementation || "helper"}</code>
          </dd>
        </dl>
      )}
      <div class="placement-options">
        {tab.value !== "kernels" && <ViewLink to="kernels">Show its kernel</ViewLink>}
        {deviceRules.value.some(([pattern]) => pattern === tensor.name) && (
          <button type="button" class="text-button" onClick={() => place([tensor.name], null)}>
            Free its target
          </button>
        )}
      </div>
    </section>
  );
}
