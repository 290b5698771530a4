/** The links between a tensor and its gradient. */

import type { Plan } from "./plan";
import type { Tensor } from "./tensor";

/** The whole gradient, and not one of its terms. A tensor that only passes its gradient on has none of its own. */
export function gradientOf({ training, tensors }: Plan, tensor: Tensor): Tensor | undefined {
  if (training && Object.hasOwn(training.gradients, tensor.name))
    return tensors.get(training.gradients[tensor.name] ?? "");
  return tensor.derived.findLast(({ origin }) => origin?.kind === "gradient" && !origin.replaces);
}

/** The tensor of the forward pass that one of the backward pass or the update stands for. */
export function sourceOf(plan: Plan, tensor: Tensor): Tensor | undefined {
  const source = tensor.origin?.of ? plan.tensors.get(tensor.origin.of) : undefined;
  return source?.origin ? sourceOf(plan, source) : source;
}

/** What the optimizer keeps for a weight. */
export const stateOf = (plan: Plan, weight: Tensor) =>
  gradientOf(plan, weight)?.derived.filter(({ role }) => role === "state") ?? [];

/** How a tensor stands to its `sourceOf`, as words that its name can follow. */
export function relationOf(plan: Plan, tensor: Tensor): string {
  const source = sourceOf(plan, tensor);
  if (source && gradientOf(plan, source) === tensor) return "The gradient of";
  if (tensor.origin?.kind === "recomputed") return "A second computation of";
  if (tensor.origin?.kind === "update")
    return tensor.role === "state" ? "The optimizer's state for" : "From the update of";
  return tensor.role === "state" || tensor.origin?.replaces
    ? "A sum over the microbatches for"
    : "A term of the gradient of";
}
