import type { Move } from "../api/documents";
import { everyLayer, formatBytes, moveTitle } from "../format";
import { Name } from "../parts/Name";
import { moveLight, picksMove } from "../parts/picking";

/** Collectives and transfers. The same one in many layers is listed once, and leads to the first. */
export function MoveList({ moves }: { moves: Move[] }) {
  const families = new Map<string, { first: Move; times: number }>();
  for (const move of moves) {
    const key = JSON.stringify([moveTitle(move), everyLayer(move.tensor), everyLayer(move.op), move.sent_bytes]);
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
            <Name text={times > 1 ? everyLayer(first.tensor) : first.tensor} />
          </button>
        </li>
      ))}
    </ul>
  );
}
