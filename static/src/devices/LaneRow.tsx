import { count, formatBytes } from "../format";
import { Name } from "../parts/Name";
import { moveLight, picks, picksMove, tensorLight } from "../parts/picking";
import type { Plan } from "../plan/plan";
import type { Tensor } from "../plan/tensor";
import { moveRoute } from "../sharding/MoveTable";
import { laneOf, lanes, placeOf } from "./places";
import { type OpsRow, patternsFor, type TransferRow, transfersOf } from "./rows";
import { hasRules, place } from "./rules";

interface Props {
  plan: Plan;
  row: OpsRow;
  /** Whether the op above, and the one below, are in the same region. */
  joins: { up: boolean; down: boolean };
  choose: (id: string, value: boolean) => void;
}

/** An op, a scope or a kind of op, with a cell for each target. A click on a cell puts it there. */
export function LaneRow({ plan, row, joins, choose }: Props) {
  const { ops, fold } = row;
  const lit = row.isOpen || row.id === "*" ? [] : ops.map(({ name }) => tensorLight(name));
  const selected = ops[lit.indexOf("selected")];
  const transfers = row.isOpen === false ? ops.flatMap(transfersOf).length : 0;
  const title = (
    <>
      {row.isOpen !== undefined && <span class="caret" />}
      <Name text={row.title} />
      {row.note && <span class="muted extra">{row.note}</span>}
      {row.isSingleOp && plan.meshes.length > 1 && <span class="muted">mesh[{ops[0]?.mesh}]</span>}
    </>
  );
  const action = row.isSingleOp
    ? picks({ tensor: (selected ?? ops[0])?.name ?? "" })
    : row.isOpen !== undefined && { "aria-expanded": row.isOpen, onClick: () => choose(row.id, !row.isOpen) };
  return (
    <li class="lane-row" data-group={!row.isSingleOp} data-light={selected ? "selected" : lit.find(Boolean)}>
      <span class="lane-title" style={{ "--depth": row.depth }}>
        {action ? (
          <button
            type="button"
            title={row.names[0] ?? row.title}
            data-stop
            aria-current={Boolean(selected)}
            {...action}
          >
            {title}
          </button>
        ) : (
          <span>{title}</span>
        )}
        {fold && (
          <button
            type="button"
            class="times"
            title={fold.isFolded ? "List each layer" : "Fold the equal layers"}
            data-stop
            onClick={() => choose(fold.id, !fold.isFolded)}
          >
            {fold.isFolded ? `×${fold.layers}` : `fold ${fold.layers}`}
          </button>
        )}
        {transfers > 0 && <span class="move-badge transfer extra">{count(transfers, "transfer")}</span>}
      </span>
      {lanes.value.map((lane) => (
        <Cell key={lane} {...{ plan, row, lane, joins }} here={ops.filter(({ device }) => laneOf(device) === lane)} />
      ))}
    </li>
  );
}

function Cell({ plan, row, lane, joins, here }: Omit<Props, "choose"> & { lane: string; here: Tensor[] }) {
  const [first] = here;
  const hues = new Set(here.map((op) => placeOf(op)?.hue));
  const isAsked = here.length > 0 && here.every(({ device_rule }) => device_rule);
  const isCounted = !row.isSingleOp || here.length < row.ops.length;
  const present = !isCounted ? first && `it is here, in region ${first.region}` : `${count(here.length, "op")} here`;
  const label = `Put ${row.id === "*" ? "every op" : row.title} on ${lane}${first ? `: ${present}` : ""}`;
  function toggle() {
    const patterns = patternsFor(plan, row);
    const isSettled = here.length === row.ops.length || here.length === 0;
    place(patterns, isSettled && hasRules(patterns, lane) ? null : lane);
  }
  return (
    <button
      type="button"
      class="lane-cell"
      title={label}
      aria-label={label}
      disabled={row.names.length === 0}
      data-stop={row.names.length > 0 || undefined}
      data-device-hue={hues.size === 1 ? [...hues][0] : "mixed"}
      data-here={here.length > 0}
      data-asked={isAsked}
      data-up={first && joins.up}
      data-down={first && joins.down}
      onClick={toggle}
    >
      <span class={isCounted && first ? "spot counted" : "spot"}>{isCounted && first && here.length}</span>
    </button>
  );
}

/** A value that crosses from one target or mesh to another, as an arrow between their lanes. */
export function TransferLine({ row: { move, members, depth } }: { row: TransferRow }) {
  const [from = 0, to = 0] = [move.from_device, move.to_device].map((target) =>
    lanes.value.indexOf(laneOf(target ?? "")),
  );
  const label = `${formatBytes(move.sent_bytes)}, ${moveRoute(move)}`;
  return (
    <li class="lane-row transfer-line" data-light={members.map(moveLight).find(Boolean)}>
      <span class="lane-title" style={{ "--depth": depth }}>
        <button type="button" title={`${move.tensor}: ${label}`} data-stop {...picksMove(move)}>
          <span class="move-badge transfer">transfer</span>
          <Name text={move.tensor.split(".").slice(-2).join(".")} />
          <span class="muted nowrap extra">
            {members.length > 1 && `${members.length} × `}
            {move.sent_bytes ? formatBytes(move.sent_bytes) : "no copy"}
          </span>
        </button>
      </span>
      {from === to ? (
        <span class="lane-hop" style={{ gridColumn: "2 / -1" }}>
          {moveRoute(move)}
        </span>
      ) : (
        <span
          class="lane-arrow"
          data-leftward={to < from}
          style={{ gridColumn: `${Math.min(from, to) + 2} / ${Math.max(from, to) + 3}` }}
        />
      )}
    </li>
  );
}
