import { useLayoutEffect } from "preact/hooks";
import type { Kernel } from "../api/reports";
import { count, formatRuns } from "../format";
import { Awaited } from "../parts/Awaited";
import { Name } from "../parts/Name";
import { picks } from "../parts/picking";
import { Segmented } from "../parts/Segmented";
import { Dotted } from "../parts/Sentence";
import { useArrowKeys } from "../parts/useArrowKeys";
import { hovered, plan, selection } from "../state/store";
import { isTuning, isTuningShown, tuningJob } from "../tuning/state";
import { TuningView } from "../tuning/TuningView";
import { Implementations } from "./Implementations";
import { KernelCode } from "./KernelCode";
import { asSelection, isHelper, kernelOf, kernels, listedKernels, pickedKernel, selectedKernel } from "./state";

const MAX_SHOWN_OPS = 12;

const PARTS = [
  { value: false, label: "Code" },
  { value: true, label: "Tuning" },
];

export function KernelsView() {
  return (
    <div class="report kernels-frame">
      <div class="report-bar">
        <Segmented
          label="Show"
          options={PARTS}
          value={isTuningShown.value}
          onChoose={(value) => {
            isTuningShown.value = value;
          }}
        />
        {isTuning.value && !isTuningShown.value && <p class="hint">Tuning · {tuningJob.value?.stage}</p>}
      </div>
      {isTuningShown.value ? <TuningView /> : <KernelBrowser />}
    </div>
  );
}

function KernelBrowser() {
  const listed = kernels.problem.value ? null : listedKernels.value;
  const shown =
    selectedKernel.value ??
    listed?.find(({ name }) => name === pickedKernel.value) ??
    listed?.find(({ op, implementations }) => op === "matmul" && implementations.length > 0) ??
    listed?.[0];
  if (!listed || !shown) {
    return <Awaited source={kernels} message={listed ? "This program needs no kernel." : "Compiling the kernels…"} />;
  }
  return (
    <div class="kernels-view" aria-busy={kernels.pending.value}>
      <KernelList listed={listed} shown={shown} />
      <section class="kernel" aria-label="Kernel">
        <KernelHeader kernel={shown} />
        <KernelCode kernel={shown} />
      </section>
    </div>
  );
}

function KernelList({ listed, shown }: { listed: Kernel[]; shown: Kernel }) {
  const keys = useArrowKeys<HTMLElement>();
  const pointed = hovered.value && !hovered.value.kernel ? kernelOf(listed, hovered.value.tensor) : undefined;
  useLayoutEffect(() => {
    keys.ref.current?.querySelector('[aria-current="true"]')?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }, [shown.name]);
  return (
    <nav aria-label="Kernels" {...keys}>
      <h2 class="eyebrow">{count(listed.length, "kernel")}</h2>
      {listed.map((kernel) => (
        <button
          key={kernel.name}
          type="button"
          class="option"
          title={kernel.name}
          data-stop
          data-helper={isHelper(kernel)}
          data-light={kernel === pointed ? "hovered" : undefined}
          aria-current={kernel === shown}
          {...picks(asSelection(kernel))}
          onClickCapture={() => {
            pickedKernel.value = kernel.name;
          }}
        >
          <Name text={kernel.name.split(".").slice(-2).join(".")} />
          <span class="kernel-facts muted">
            <span>
              {kernel.target} · {isHelper(kernel) ? "helper" : kernel.op}
            </span>
            {kernel.launches > 1 && <span>×{kernel.launches}</span>}
          </span>
        </button>
      ))}
    </nav>
  );
}

function KernelHeader({ kernel }: { kernel: Kernel }) {
  const { name, target, launches, lines, ops } = kernel;
  const facts = [
    target,
    count(launches, "launch", "launches"),
    lines.length > 0 && `${lines.length > 1 ? "lines" : "line"} ${formatRuns(lines.toSorted((a, b) => a - b))}`,
  ];
  return (
    <header class="kernel-header">
      <div>
        <h2 class="subject">
          <Dotted name={name} />
        </h2>
        <p class="muted">{facts.filter(Boolean).join(" · ")}</p>
      </div>
      <ol class="fused-ops" aria-label="Its ops">
        {ops.slice(0, MAX_SHOWN_OPS).map((op) => (
          <li key={op}>
            <button
              type="button"
              title={op}
              aria-current={selection.value?.tensor === op}
              {...picks({ tensor: op, kernel: name })}
            >
              {plan.value?.tensors.get(op)?.op ?? op}
            </button>
          </li>
        ))}
        {ops.length > MAX_SHOWN_OPS && <li class="muted">{ops.length - MAX_SHOWN_OPS} more</li>}
      </ol>
      {isHelper(kernel) ? (
        <p class="hint">It prepares an operand for these ops.</p>
      ) : (
        <Implementations kernel={kernel} />
      )}
    </header>
  );
}
