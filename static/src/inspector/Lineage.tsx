import { TensorLink } from "../parts/Sentence";
import { gradientOf, relationOf, sourceOf, stateOf } from "../plan/gradients";
import type { Plan } from "../plan/plan";
import type { Tensor } from "../plan/tensor";

/** In training, the way from a tensor to its gradient and state, and from those back to it. */
export function Lineage({ plan, tensor }: { plan: Plan; tensor: Tensor }) {
  const { origin } = tensor;
  const copies = tensor.derived.filter((each) => each.origin?.kind === "recomputed");
  const links: [string, (Tensor | undefined)[]][] = origin
    ? [
        [relationOf(plan, tensor), [sourceOf(plan, tensor)]],
        ["From the backward pass of", origin.op && origin.kind !== "recomputed" ? [plan.tensors.get(origin.op)] : []],
      ]
    : [
        ["Its gradient is", [gradientOf(plan, tensor)]],
        ["The optimizer keeps", stateOf(plan, tensor)],
        ["Computed again as", copies],
      ];
  const shown = links.filter(([, tensors]) => tensors.some(Boolean));
  if (shown.length === 0) return null;
  return (
    <section class="lineage" aria-label="In training">
      {shown.map(([words, tensors]) => (
        <p key={words}>
          <span class="muted">{words}</span>{" "}
          {tensors.map((each) => each && <TensorLink key={each.name} name={each.name} />)}
        </p>
      ))}
    </section>
  );
}
