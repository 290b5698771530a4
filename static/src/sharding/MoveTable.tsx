import { useMemo } from "preact/hooks";
import type { Move } from "../api/documents";
import { formatBytes, formatSeconds, moveWithPart } from "../format";
import { moveLight } from "../parts/picking";
import { Sentence } from "../parts/Sentence";
import { type Column, type sortOrder, sumColumn, Table, tensorColumn } from "../parts/Table";
import { foldMoves } from "../plan/families";
import { plan } from "../state/store";

/** Where a move goes: the mesh axes of a collective, or the two ends of a transfer. */
export function moveRoute({ mesh_axes, from_mesh, to_mesh, from_device, to_device }: Move): string {
  const ends = [
    from_mesh !== to_mesh && `mesh[${from_mesh}] → mesh[${to_mesh}]`,
    from_device !== to_device && `${from_device} → ${to_device}`,
  ];
  return ends.filter(Boolean).join(", ") || mesh_axes.join(", ");
}

const MoveBadge = ({ move }: { move: Move }) => (
  <span class={move.kind === "transfer" ? "move-badge transfer" : "move-badge"}>{moveWithPart(move)}</span>
);

const COLUMNS: Column<Move>[] = [
  { title: "Kind", sortBy: ({ first }) => first.kind, cell: ({ first }) => <MoveBadge move={first} /> },
  tensorColumn(),
  {
    title: "Over",
    class: "extra",
    sortBy: ({ first }) => moveRoute(first),
    cell: ({ first }) => <code>{moveRoute(first)}</code>,
  },
  sumColumn("Sent", (move) => move.sent_bytes, formatBytes),
  sumColumn("Time", (move) => move.seconds, formatSeconds, "number extra"),
];

/** The cause of a move, with each long dotted name cut to its last parts. */
function Cause({ move }: { move: Move }) {
  const text = move.why.replace(/`([^`]+)`/g, (quoted, name: string) => {
    const parts = name.split(".");
    return parts.length > 3 && !name.includes("*") ? `\`…${parts.slice(-2).join(".")}\`` : quoted;
  });
  return (
    <>
      {(move.phase !== "forward" || move.repeats > 1) && (
        <span class="phase-tag">
          {move.phase}
          {move.repeats > 1 && `, ${move.repeats} times`}
        </span>
      )}{" "}
      {move.before !== move.after && (
        <code class="change-of-placement">
          {move.before} → {move.after}
        </code>
      )}{" "}
      <Sentence text={text} isPlain />
    </>
  );
}

interface Props {
  label: string;
  moves: Move[];
  order: ReturnType<typeof sortOrder>;
  /** Whether the moves are another plan's. A click then selects only their tensor. */
  isForeign?: boolean;
  onPick?: (move: Move) => void;
}

/** Collectives and transfers with their causes. A row's figures are per device, and summed over its layers and repeats. */
export function MoveTable({ moves, isForeign, ...rest }: Props) {
  return (
    <Table
      families={useMemo(() => foldMoves(plan.value, moves), [plan.value, moves])}
      columns={COLUMNS}
      pick={({ tensor, op }) => (isForeign ? { tensor } : { tensor, op })}
      light={isForeign ? () => undefined : moveLight}
      note={(move) => <Cause move={move} />}
      {...rest}
    />
  );
}
