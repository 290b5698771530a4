import { useLayoutEffect, useRef } from "preact/hooks";
import type { PlanRequest } from "../api/documents";
import { Name } from "../parts/Name";
import { useDismissal } from "../parts/useDismissal";
import { useEveryLayer } from "../parts/useEveryLayer";
import { twinsOf } from "../plan/patterns";
import type { Plan } from "../plan/plan";
import { type Tensor, withoutStripes } from "../plan/tensor";
import { axesOf, boundEntries, plannedEntries, rulesWith } from "../state/editing";
import { axisMenu, editRequest, explanation, plan, request } from "../state/store";
import { DeviceCounts } from "./DeviceCounts";

/** Room beside the chip for the arcs that the Axes view draws there. */
const GAP = 22;
const MARGIN = 8;

/** What a click on an axis chip offers: to split, pin or free it. Each choice writes a rule. */
export function AxisMenu() {
  const opened = axisMenu.value;
  const tensor = opened && plan.value?.tensors.get(opened.tensor);
  if (!opened || !tensor || !plan.value) return null;
  return <Menu key={`${opened.axis} ${tensor.name}`} {...opened} plan={plan.value} tensor={tensor} />;
}

interface Props {
  plan: Plan;
  tensor: Tensor;
  axis: number;
  chip: HTMLElement;
  place: DOMRect;
}

function Menu({ plan, tensor, axis, chip, place }: Props) {
  const root = useRef<HTMLDivElement>(null);
  const twins = twinsOf(plan, tensor).length;
  const [inEveryLayer, setInEveryLayer] = useEveryLayer(plan, tensor);
  const meshAxes = axesOf(plan, tensor);
  const [meshName = "", meshSize] = meshAxes[0] ?? [];
  const isOneDevice = meshAxes.length === 1 && meshSize === 1 && tensor.mesh === 0;
  const isOneDeviceAStage = request.value?.parallel && meshSize === 1;
  // A mesh of one axis is all in its size, unless that comes from the degrees or must suit other meshes.
  const setsMesh = !request.value?.parallel && (isOneDevice || (meshAxes.length === 1 && plan.meshes.length === 1));
  const explained = explanation.current.value;
  const units = explained?.tensor === tensor.name ? explained.axes[axis]?.units : undefined;

  function close(returnsFocus: boolean) {
    axisMenu.value = null;
    if (returnsFocus) chip.focus({ preventScroll: true });
  }

  function bind(entry: string, meshAxis: number, others: Partial<PlanRequest> = {}) {
    editRequest({ ...others, shard: rulesWith(plan, tensor, { entry, meshAxis, inEveryLayer }) });
    close(true);
  }

  useDismissal(root, true, close);
  useLayoutEffect(() => {
    if (!root.current) return;
    root.current.focus();
    const onWheel = () => close(false);
    addEventListener("wheel", onWheel, { capture: true, passive: true });
    return () => removeEventListener("wheel", onWheel, { capture: true });
  }, [place]);
  useLayoutEffect(() => {
    if (root.current) placeBeside(root.current, place);
  }, [place, units]);

  return (
    <div class="axis-menu" role="dialog" aria-label={`Edit axis ${axis}`} tabIndex={-1} ref={root}>
      <p class="axis-menu-title" title={tensor.name}>
        <Name text={tensor.name} /> <span class="muted nowrap">axis {axis}</span>
      </p>
      {isOneDeviceAStage ? (
        <p class="muted">Each stage has one device. Raise another degree to split within it.</p>
      ) : (
        !isOneDevice &&
        meshAxes.map(([name, size], index) => (
          <Choices key={name} {...{ plan, tensor, axis, index, name, size, bind }} />
        ))
      )}
      {setsMesh && (
        <DeviceCounts
          size={tensor.shape[axis] ?? 1}
          units={units}
          present={tensor.split_on[axis]?.length ? meshSize : undefined}
          onChoose={(devices) => bind(`S[${axis}]`, 0, { mesh: [[isOneDevice ? "tp" : meshName, devices]] })}
        />
      )}
      {twins > 1 && (
        <label>
          <input type="checkbox" checked={inEveryLayer} onChange={() => setInEveryLayer(!inEveryLayer)} />
          In all {twins} layers
        </label>
      )}
    </div>
  );
}

interface ChoicesProps {
  plan: Plan;
  tensor: Tensor;
  axis: number;
  /** The mesh axis. */
  index: number;
  name: string;
  size: number;
  bind: (entry: string, meshAxis: number) => void;
}

function Choices({ plan, tensor, axis, index, name, size, bind }: ChoicesProps) {
  const bound = boundEntries(plan, tensor);
  const split = `S[${axis}]`;
  const isInferredSplit = bound[index] === "?" && plannedEntries(plan, tensor)[index] === split;
  const choices = [
    { entry: split, label: isInferredSplit ? "Pin split" : "Split", hint: `Split this axis over ${name}` },
    { entry: "R", label: "Pin whole", hint: `Keep a full copy of the tensor along ${name}` },
    { entry: "?", label: "Free", hint: "Leave it to propagation" },
  ];
  return (
    <fieldset class="axis-choices" aria-label={`On ${name}`}>
      <code title={name}>
        {name}={size}
      </code>
      {choices.map(({ entry, label, hint }) => (
        <button
          key={entry}
          type="button"
          title={hint}
          aria-pressed={withoutStripes(bound[index]) === entry}
          onClick={() => bind(entry, index)}
        >
          {label}
        </button>
      ))}
    </fieldset>
  );
}

/** To the right of the chip where that fits, else under or over it. */
function placeBeside(menu: HTMLElement, chip: DOMRect): void {
  const { width, height } = menu.getBoundingClientRect();
  const fitsBeside = chip.right + GAP + width < innerWidth;
  const under = chip.bottom + MARGIN + height < innerHeight ? chip.bottom + MARGIN : chip.top - MARGIN - height;
  const left = fitsBeside ? chip.right + GAP : Math.min(chip.left, innerWidth - width - MARGIN);
  const top = fitsBeside ? Math.min(chip.top - 12, innerHeight - height - MARGIN) : under;
  menu.style.left = `${Math.max(MARGIN, left)}px`;
  menu.style.top = `${Math.max(MARGIN, top)}px`;
}
