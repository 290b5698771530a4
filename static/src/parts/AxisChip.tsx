import type { Plan, Tensor } from "../plan/plan";
import { hoveredGroup, selectedAxis, selectedGroup, selection } from "../state/store";
import { picks } from "./picking";

/** The width of a character of 11 px monospace. Views that place chips themselves measure text with it. */
export const CHARACTER_WIDTH = 6.6;
const CHIP_PADDING = 14;
const CHIP_GAP = 3;

export function chipLabel(tensor: Tensor, axis: number): string {
  return [tensor.shape[axis], ...(tensor.split_on[axis] ?? [])].join("/");
}

export function chipsWidth(tensor: Tensor, axes = tensor.shape.map((_, axis) => axis)): number {
  return axes.reduce(
    (sum, axis) => sum + chipLabel(tensor, axis).length * CHARACTER_WIDTH + CHIP_PADDING + CHIP_GAP,
    0,
  );
}

interface Props {
  plan: Plan;
  tensor: Tensor;
  axis: number;
  /** Views hold hundreds of chips, so only the inspector's are tab stops. */
  isTabStop?: boolean;
}

/** One axis of a tensor: coloured by its group, and filled when it is split. */
export function AxisChip({ plan, tensor, axis, isTabStop }: Props) {
  const group = tensor.groups[axis] ?? null;
  const splitOn = tensor.split_on[axis] ?? [];
  const isSelected = selection.value?.tensor === tensor.name && selectedAxis.value === axis;
  const isHovered = group !== null && hoveredGroup.value === group;
  const facts = [
    `axis ${axis} of ${tensor.name}`,
    plan.groups[group ?? -1]?.name,
    `size ${tensor.shape[axis]}`,
    splitOn.length ? `split on ${splitOn.join(" and ")}` : "not split",
  ];
  const description = facts.filter(Boolean).join(", ");
  return (
    <button
      type="button"
      class="chip"
      tabIndex={isTabStop ? 0 : -1}
      title={description}
      aria-label={description}
      data-hue={plan.hues[group ?? -1] ?? "none"}
      data-split={splitOn.length > 0}
      data-light={isSelected ? "selected" : isHovered ? "hovered" : undefined}
      data-dim={selectedGroup.value !== null && selectedGroup.value !== group}
      {...picks({ tensor: tensor.name, axis })}
    >
      {chipLabel(tensor, axis)}
    </button>
  );
}

export function AxisChips({ plan, tensor }: { plan: Plan; tensor: Tensor }) {
  return (
    <span class="chips">
      {tensor.shape.map((_, axis) => (
        <AxisChip key={axis} plan={plan} tensor={tensor} axis={axis} />
      ))}
    </span>
  );
}
