/** A training run's gradients, folded by layer and ranked by their errors. */

import type { RunOutput } from "../api/reports";
import { type Family, foldLayers } from "../plan/families";
import type { Plan } from "../plan/plan";

/** Each gradient has a tolerance of its own, so only this share compares them. */
export const shareOfTolerance = ({ max_error, tolerance }: RunOutput) =>
  max_error === null ? Infinity : max_error && max_error / tolerance;

/** The worst come first, and so does each family's worst member. Those that differ are folded apart. */
export function foldGradients(plan: Plan | null, gradients: RunOutput[]): Family<RunOutput>[] {
  const ranked = gradients.toSorted((a, b) => shareOfTolerance(b) - shareOfTolerance(a) || 0);
  return foldLayers(
    plan,
    ranked,
    ({ name }) => name,
    ({ matches }) => matches,
  );
}
