import { useState } from "preact/hooks";
import { twinsOf } from "../plan/patterns";
import type { Plan } from "../plan/plan";
import type { Tensor } from "../plan/tensor";
import { rules } from "../state/editing";

/** Whether a choice is for the same tensor in every layer. It starts so, unless a rule of its own sets the tensor apart. */
export function useEveryLayer(plan: Plan, tensor: Tensor) {
  const [chosen, choose] = useState<boolean | null>(null);
  const placements = new Map(rules.value);
  const own = placements.get(tensor.name);
  const standsApart = own !== undefined && twinsOf(plan, tensor).some(({ name }) => placements.get(name) !== own);
  return [chosen ?? !standsApart, choose] as const;
}
