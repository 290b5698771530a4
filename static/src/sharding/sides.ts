import type { Explanation, Move } from "../api/documents";
import { formatBytes, formatHolding, formatShape, moveTitle } from "../format";
import { asMoved, meshOf, type Plan } from "../plan/plan";
import type { Tensor } from "../plan/tensor";
import type { Side } from "./pieces";

/** What to draw of a tensor: itself, or both sides of one of its moves. Empty if the server did not describe that. */
export function sidesOf(plan: Plan, tensor: Tensor, explained: Explanation | null, move?: Move): Side[] {
  const mesh = meshOf(plan, tensor);
  if (!mesh || explained?.tensor !== tensor.name) return [];
  if (!move) return [{ title: "", placement: tensor.placement, mesh, shards: explained.shards }];
  const exchange = explained.exchanges.find(
    ({ kind, op, part, before, after }) =>
      kind === move.kind &&
      part?.name === move.part?.name &&
      op === move.op &&
      before.placement === move.before &&
      after.placement === move.after,
  );
  if (!exchange) return [];
  // A collective on an operand that came from another mesh runs on the reader's mesh.
  const holding = (index: number | undefined, device = 0) =>
    plan.meshes[index ?? -1] ?? [mesh, ...plan.meshes].find(({ devices }) => devices.includes(device)) ?? mesh;
  const changesTarget = move.from_device !== move.to_device;
  const { before, after } = exchange;
  return [
    {
      ...before,
      partial: move.partial,
      title: changesTarget ? `On ${move.from_device}` : "Before",
      mesh: holding(move.from_mesh, before.shards[0]?.device),
    },
    {
      ...after,
      partial: move.partial,
      title: changesTarget ? `On ${move.to_device}` : "After",
      mesh: holding(move.to_mesh, after.shards[0]?.device),
    },
  ];
}

/** A line about what is drawn. */
export function factsOf(tensor: Tensor, move?: Move): string {
  const shape = formatShape(asMoved(tensor, move).shape);
  if (move) return `${moveTitle(move)} · ${shape} · ${formatBytes(move.sent_bytes)} sent`;
  return `${tensor.dtype} ${shape} · ${tensor.placement} · ${formatHolding(tensor)}`;
}
