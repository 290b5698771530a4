import type { Move } from "../api/documents";
import { formatBytes, moveTitle } from "../format";
import { Name } from "../parts/Name";
import { moveLight, picksMove } from "../parts/picking";

const MAX_LISTED_SINGLY = 8;

const withoutNumbers = (name: string) => name.replace(/\d+/g, "*");

/** Collectives and transfers. In a long list, the same one in many layers is listed once, and leads to the first. */
export function MoveList({ moves }: { moves: Move[] }) {
  const families = new Map<string, { first: Move; times: number }>();
  for (const [index, move] of moves.entries()) {
    const likeness = [moveTitle(move), withoutNumbers(move.tensor), withoutNumbers(move.op), move.sent_bytes];
    const key = JSON.stringify(moves.length > MAX_LISTED_SINGLY ? likeness : index);
    const family = families.get(key) ?? { first: move, times: 0 };
    families.set(key, { ...family, times: family.times + 1 });
  }
  return (
    <ul class="move-list">
      {[...families].map(([key, { first, times }]) => (
        <li key={key}>
          <button type="button" title={first.tensor} data-light={moveLight(first)} {...picksMove(first)}>
            <strong>{moveTitle(first)}</strong>
            <span class="muted">
              {times > 1 && `${times} × `}
              {formatBytes(first.sent_bytes)}
            </span>
            <Name text={times > 1 ? withoutNumbers(first.tensor) : first.tensor} />
          </button>
        </li>
      ))}
    </ul>
  );
}
