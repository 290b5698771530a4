import type { Move } from "../api/documents";
import { formatBytes, moveTitle } from "../format";
import { Name } from "../parts/Name";
import { moveLight, picksMove } from "../parts/picking";
import { foldMoves } from "../plan/families";
import { plan } from "../state/store";
import { ViewLink } from "./TargetControl";

const MAX_LISTED = 8;

/** Collectives and transfers. The same one in many layers is listed once, and leads to the first. */
export function MoveList({ moves }: { moves: Move[] }) {
  if (!plan.value?.training) return <Families moves={moves} />;
  return (
    <>
      {[...plan.value.phases.keys()].map((phase) => {
        const own = moves.filter((move) => move.phase === phase);
        const repeats = Math.max(...new Set(own.map((move) => move.repeats)));
        return (
          own.length > 0 && (
            <div key={phase} class="phase-moves">
              <p class="muted">
                <strong>{phase}</strong>
                {repeats > 1 && `, with the bytes of all ${repeats} microbatches`}
              </p>
              <Families moves={own} />
            </div>
          )
        );
      })}
    </>
  );
}

function Families({ moves }: { moves: Move[] }) {
  const families = foldMoves(plan.value, moves);
  return (
    <ul class="move-list">
      {families.slice(0, MAX_LISTED).map(({ name, first, members }, index) => (
        <li key={index} data-kind={first.kind}>
          <button
            type="button"
            title={first.tensor}
            data-light={members.map(moveLight).find(Boolean)}
            {...picksMove(first)}
          >
            <strong>{moveTitle(first)}</strong>
            <span class="muted">
              {members.length > 1 && `${members.length} × `}
              {formatBytes(first.sent_bytes)}
            </span>
            <Name text={name} />
          </button>
        </li>
      ))}
      {families.length > MAX_LISTED && (
        <li>
          <ViewLink to="sharding">{`All ${moves.length} in the Sharding view`}</ViewLink>
        </li>
      )}
    </ul>
  );
}
