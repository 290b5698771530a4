import { chipLabel } from "../pictures/measures";
import type { Plan } from "../plan/plan";
import type { Tensor } from "../plan/tensor";
import { axisMenu, hoveredGroup, selectedAxis, selectedGroup, selection } from "../state/store";
import { picks } from "./picking";

interface Props {
  plan: Plan;
  tensor: Tensor;
  axis: number;
}

/** One axis of a tensor: coloured by its group, and filled when it is split. A click selects it and offers edits. */
export function AxisChip({ plan, tensor, axis }: Props) {
  const group = tensor.groups[axis] ?? null;
  const splitOn = tensor.split_on[axis] ?? [];
  const isOfSelected = selection.value?.tensor === tensor.name;
  const isHovered = group !== null && hoveredGroup.value === group;
  const facts = [
    `axis ${axis} of ${tensor.name}`,
    plan.groups[group ?? -1]?.name,
    `size ${chipLabel(tensor, axis)}`,
    splitOn.length ? `split on ${splitOn.join(" and ")}` : "not split",
  ];
  const description = facts.filter(Boolean).join(", ");
  const picking = picks({ tensor: tensor.name, axis });

  function onClick(event: MouseEvent) {
    const chip = event.currentTarget as HTMLElement;
    // The menu keeps clear of the tensor's other chips.
    const place = (chip.closest(".chips") ?? chip).getBoundingClientRect();
    picking.onClick(event);
    axisMenu.value = { tensor: tensor.name, axis, chip, place };
  }

  return (
    <button
      type="button"
      class="chip"
      // Views hold hundreds of chips, so only the selected tensor's are tab stops.
      tabIndex={isOfSelected ? 0 : -1}
      data-identity={`${axis} ${tensor.name}`}
      title={description}
      aria-label={description}
      aria-haspopup="dialog"
      data-hue={plan.hues[group ?? -1] ?? "none"}
      data-split={splitOn.length > 0}
      data-light={isOfSelected && selectedAxis.value === axis ? "selected" : isHovered ? "hovered" : undefined}
      data-dim={selectedGroup.value !== null && selectedGroup.value !== group}
      {...picking}
      onClick={onClick}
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
