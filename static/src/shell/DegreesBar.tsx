/** A language model's layout as one row of degrees. */

import { useLayoutEffect, useState } from "preact/hooks";
import type { Parallel } from "../api/documents";
import { showLayoutFinder } from "../finder/state";
import { count, formatSizes, withCommas } from "../format";
import { Select } from "../parts/Select";
import { batchSharers, changedDegrees, DEGREES, type Degree, hasReplicas, USUAL_CHUNKS } from "../plan/degrees";
import type { Plan } from "../plan/plan";
import { decodes, serves, trains, workloadOf } from "../plan/workload";
import { deviceCount, isPresetApplied, meshAxes } from "../state/editing";
import { applyPreset, setDegrees, speltPreset } from "../state/mesh";
import { editRequest, plan, planning, request, tab } from "../state/store";
import { CacheType } from "./WorkloadMenu";

const MEANINGS: Record<FieldProps["name"], string> = {
  chunks: "The runs of layers on each stage",
  pp: "Pipeline stages, which split the layers",
  dp: "Data parallel, which splits the batch",
  fsdp: "Fully sharded, which splits the batch and the weights",
  cp: "Context parallel, which splits the tokens, or in decoding the cache",
  tp: "Tensor parallel, which splits the heads, the MLP and the vocabulary",
  ep: "Expert parallel, which splits the experts over devices of tp, cp, fsdp and dp",
};

const IMBALANCES = [1, 1.1, 1.25, 1.5, 2, 3];

const CONTEXTS = [
  ["gather", "gather keys"],
  ["all_to_all", "all-to-all"],
] as const;

const ZERO_STAGES = [
  ["0", "off"],
  ["1", "1: optimizer"],
  ["2", "2: gradients too"],
] as const;

const SCHEDULES = [
  ["1f1b", "1F1B"],
  ["gpipe", "GPipe"],
  ["interleaved", "interleaved"],
  ["zero_bubble", "zero bubble"],
] as const;

export function DegreesBar() {
  const [asked, planned] = [request.value, plan.value];
  if (!asked || !(planned?.model || asked.parallel || asked.program.config)) return null;
  const stated = asked.parallel ?? speltPreset()?.parallel ?? (deviceCount(meshAxes.value) === 1 ? {} : null);
  // An edit of the row starts from those axes of the user's own mesh that are named after degrees.
  const degrees: Parallel =
    stated ?? Object.fromEntries(meshAxes.value.filter(([name]) => DEGREES.some((it) => it === name)));
  const change = (changed: Parallel) => setDegrees(changedDegrees(degrees, changed));
  const { tp = 1, cp = 1, ep = 1, imbalance = 1 } = degrees;
  const names = planned?.experts || ep > 1 ? [...DEGREES, "ep" as const] : DEGREES;
  return (
    <section class="degrees-bar" aria-label="Parallelism">
      <div class="degrees">
        {names.map((name) => (
          <DegreeField
            key={name}
            name={name}
            size={degrees[name] ?? 1}
            isStated={stated !== null}
            onCommit={(size) => change({ [name]: size })}
          />
        ))}
      </div>
      <label class="degree-option" title="With tp, also split the tokens between blocks">
        <input
          type="checkbox"
          disabled={tp === 1 || decodes(asked)}
          checked={tp > 1 && !decodes(asked) && Boolean(degrees.sequence)}
          onChange={(event) => change({ sequence: event.currentTarget.checked })}
        />
        sequence
      </label>
      {cp > 1 && !decodes(asked) && (
        <Select
          label="context"
          options={CONTEXTS}
          value={degrees.context ?? "gather"}
          onChange={(context) => change({ context: context === "all_to_all" ? context : "gather" })}
        />
      )}
      {ep > 1 && (
        <Select
          label="routing"
          options={[...new Set([...IMBALANCES, imbalance])]
            .sort((a, b) => a - b)
            .map((each) => [String(each), each === 1 ? "even" : `busiest gets ${each}×`] as const)}
          value={String(imbalance)}
          onChange={(chosen) => change({ imbalance: Number(chosen) })}
        />
      )}
      {stated && trains(asked) && <TrainingOptions degrees={degrees} change={change} />}
      {serves(asked) && <CacheType />}
      {planned && <Extent plan={planned} isOwnMesh={stated === null} />}
      {!asked.parallel && deviceCount(meshAxes.value) === 1 && tab.value !== "find" && (
        <button type="button" class="text-button" onClick={showLayoutFinder}>
          Find a layout for more devices
        </button>
      )}
      <SmallBatch sharers={batchSharers(stated ?? {}) * workloadOf(asked).microbatches} />
      <span class="spacer" />
      <Presets />
    </section>
  );
}

function TrainingOptions({ degrees, change }: { degrees: Parallel; change: (changed: Parallel) => void }) {
  const { pp = 1, zero = 0, schedule = "1f1b", chunks } = degrees;
  return (
    <>
      {hasReplicas(degrees) && (
        <Select
          label="ZeRO"
          options={ZERO_STAGES}
          value={String(zero)}
          onChange={(stage) => change({ zero: Number(stage) })}
        />
      )}
      {pp > 1 && (
        <Select
          label="schedule"
          options={SCHEDULES}
          value={schedule}
          onChange={(chosen) => change({ schedule: SCHEDULES.find(([name]) => name === chosen)?.[0] })}
        />
      )}
      {pp > 1 && schedule === "interleaved" && (
        <div class="degrees">
          <DegreeField
            name="chunks"
            size={chunks ?? USUAL_CHUNKS}
            isStated
            onCommit={(size) => change({ chunks: size })}
          />
        </div>
      )}
    </>
  );
}

interface FieldProps {
  name: Degree | "ep" | "chunks";
  size: number;
  /** Otherwise the size is only what an edit would start from. */
  isStated: boolean;
  onCommit: (size: number) => void;
}

/** It takes effect on Enter or on leaving it. On the way to 16 lies 1, which would take an axis from the rules. */
function DegreeField({ name, size, isStated, onCommit }: FieldProps) {
  const shown = isStated ? String(size) : "";
  const [text, setText] = useState(shown);
  useLayoutEffect(() => setText(shown), [shown]);
  const isValid = /^\s*([1-9]\d{0,8})?\s*$/.test(text);

  function commit(typed: string) {
    const wanted = Number(typed) || 1;
    setText(String(wanted));
    if (wanted !== size || !isStated) onCommit(wanted);
  }

  function onKeyDown(event: KeyboardEvent) {
    if (event.key === "Escape") setText(shown);
    if (event.key !== "ArrowUp" && event.key !== "ArrowDown") return;
    event.preventDefault();
    commit(String(event.key === "ArrowUp" ? size * 2 : Math.ceil(size / 2)));
  }

  return (
    <label class="degree" title={`${MEANINGS[name]}. ↑ doubles it, and ↓ halves it.`} data-split={isStated && size > 1}>
      <span>{name}</span>
      <input
        inputMode="numeric"
        autocomplete="off"
        aria-invalid={!isValid}
        placeholder={isStated ? "1" : String(size)}
        value={text}
        onFocus={(event) => event.currentTarget.select()}
        onInput={(event) => setText(event.currentTarget.value)}
        onChange={() => isValid && commit(text)}
        onBlur={() => isValid || setText(shown)}
        onKeyDown={onKeyDown}
      />
      {!isValid && (
        <span class="degree-complaint" role="alert">
          A degree is a whole number from 1 up.
        </span>
      )}
    </label>
  );
}

function Extent({ plan: { meshes, nodes, parallel }, isOwnMesh }: { plan: Plan; isOwnMesh: boolean }) {
  const devices = meshes.reduce((sum, mesh) => sum + mesh.devices.length, 0);
  const layers = parallel?.layers ?? [];
  const part = layers.length > (parallel?.degrees.pp ?? 1) ? "chunk" : "stage";
  const [fewest, most] = [Math.min(...layers), Math.max(...layers)];
  return (
    <p class="extent" aria-live="polite" data-outdated={!planning.current.value}>
      <strong>{count(devices, "device")}</strong> on {count(nodes, "node")}
      {layers.length > 1 && (
        <span class="muted" title={`Layers in each ${part}: ${layers.join(", ")}`}>
          {" "}
          · {fewest < most && `${fewest} to `}
          {count(most, "layer")} a {part}
        </span>
      )}
      {isOwnMesh && <span class="muted"> · your own mesh, {formatSizes(meshAxes.value)}</span>}
    </p>
  );
}

function SmallBatch({ sharers }: { sharers: number }) {
  // With more microbatches than sequences there is no plan, and the request itself has the size.
  const batch = planning.problem.value ? new Map(request.value?.dims).get("batch") : planning.current.value?.dims.batch;
  if (batch === undefined || batch >= sharers) return null;
  const dims = [...new Map(request.value?.dims).set("batch", sharers)];
  return (
    <button type="button" class="button small suggested" onClick={() => editRequest({ dims })}>
      A batch of {withCommas(batch)} is too small: make it {withCommas(sharers)}
    </button>
  );
}

function Presets() {
  const presets = plan.value?.model?.presets ?? [];
  const applied = presets.find(isPresetApplied);
  const options = presets.map(({ name, title }) => [name, title] as const);
  return (
    <Select
      label="Preset"
      options={applied ? options : [["", "None"], ...options]}
      value={applied?.name ?? ""}
      onChange={applyPreset}
    />
  );
}
