import { count, formatSent, moveTitle } from "../format";
import { AxisChip } from "../parts/AxisChip";
import { Name } from "../parts/Name";
import { Placement } from "../parts/Placement";
import { moveLight, picks, picksMove, tensorLight } from "../parts/picking";
import type { Plan } from "../plan/plan";
import { placementEntries, type Tensor } from "../plan/tensor";
import { found } from "../search/found";
import { selectedGroup, selectedNames } from "../state/store";
import { showsAllLayers } from "./map";
import type { Lane, MetroRow } from "./metro";
import { rowNote } from "./metro";
import type { Mark } from "./trace";

/** A longer placement would leave no room for the name, and the chips say the same. */
const MAX_PLACEMENT_AXES = 2;
const isShort = (placement: string) => placementEntries(placement).length <= MAX_PLACEMENT_AXES;

function isFaint(plan: Plan, { name, groups }: Tensor, mark?: Mark): boolean {
  const tensor = plan.tensors.get(name);
  if (found.value && tensor) return !found.value.has(tensor);
  if (mark || selectedNames.value.size === 0) return false;
  return selectedGroup.value === null ? !selectedNames.value.has(name) : !groups.includes(selectedGroup.value);
}

interface RowProps {
  plan: Plan;
  row: MetroRow;
  index: number;
  centres: Map<Lane, number>;
  mark?: Mark;
}

export function Row({ plan, row, index, centres, mark }: RowProps) {
  const style = `top: calc(${index} * var(--row-height))`;
  if (row.kind === "section") {
    return (
      <div class="metro-row section" style={style}>
        <span class="metro-label">
          <Name text={row.label} />
        </span>
      </div>
    );
  }
  if (row.kind === "fold") {
    const unfold = () => {
      showsAllLayers.value = true;
    };
    return (
      <div class="metro-row section" style={style}>
        <button type="button" class="metro-label" title={`Show ${row.label}`} aria-expanded="false" onClick={unfold}>
          <span class="caret" />
          <Name text={row.label} />
          <span class="spacer" />
          <span class="op">{count(row.layers.length, "equal layer")}</span>
        </button>
      </div>
    );
  }
  if (row.kind === "move") {
    const { move } = row;
    return (
      <div class="metro-row" style={style} data-light={moveLight(move)}>
        <span class="metro-label muted" title={move.tensor}>
          <Name text={row.label} />
          <span class="spacer" />
          {isShort(move.after) && !move.part && (
            <span class="placement" data-moves={move.kind}>
              {move.before === move.after ? move.after : `${move.before} → ${move.after}`}
            </span>
          )}
        </span>
        <button type="button" class="move" data-kind={move.kind} {...picksMove(move)}>
          <strong>{moveTitle(move)}</strong> <span class="note">{formatSent(move)}</span>
        </button>
      </div>
    );
  }
  const { tensor } = row;
  return (
    <div class="metro-row" style={style} data-light={tensorLight(tensor.name)} data-faint={isFaint(plan, tensor, mark)}>
      <button type="button" class="metro-label" title={tensor.name} {...picks({ tensor: tensor.name })}>
        <Name text={row.label} />
        <span class="spacer" />
        {mark ? (
          <span class="mark" data-kind={mark.kind} title={mark.detail}>
            {mark.text}
          </span>
        ) : (
          <span class="op">{rowNote(plan, tensor)}</span>
        )}
        {isShort(tensor.placement) && <Placement text={tensor.placement} />}
      </button>
      {row.stations.map(({ line, axes }) => (
        <span key={line.group} class="station chips" style={`left: ${centres.get(line.lane)}px`}>
          {axes.map((axis) => (
            <AxisChip key={axis} plan={plan} tensor={tensor} axis={axis} />
          ))}
        </span>
      ))}
    </div>
  );
}
