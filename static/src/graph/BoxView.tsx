import { countMoves, NEVER_STORED } from "../format";
import { AxisChips } from "../parts/AxisChip";
import { Name } from "../parts/Name";
import { moveLight, picks, picksMove, tensorLight } from "../parts/picking";
import type { Plan } from "../plan/plan";
import { found } from "../search/found";
import { hoveredNames, selectedNames } from "../state/store";
import { type Box, captionedRow, type GroupBox, isHeavy, type MoveBox, type OpBox, type Row } from "./boxes";
import { contentOf } from "./focus";
import type { Rect } from "./geometry";

interface Props<Shown extends Box> {
  plan: Plan;
  box: Shown;
  rect: Rect;
  depth: number;
  isDim: boolean;
  /** Zoomed far out, a box shows only its title. */
  hasDetail: boolean;
  onToggle: (box: GroupBox) => void;
  onKeyboardFocus: (rect: Rect) => void;
}

export function BoxView(props: Props<Box>) {
  const { box } = props;
  if (box.kind === "op") return <Op {...props} box={box} />;
  if (box.kind === "move") return <Move {...props} box={box} />;
  return <Group {...props} box={box} />;
}

function frame({ rect, isDim, onKeyboardFocus }: Props<Box>) {
  return {
    style: `left: ${rect.x}px; top: ${rect.y}px; width: ${rect.width}px; height: ${rect.height}px`,
    "data-dim": isDim,
    onFocusIn: (event: FocusEvent) => (event.target as Element).matches(":focus-visible") && onKeyboardFocus(rect),
  };
}

function Op(props: Props<OpBox>) {
  const { tensor, title, note } = props.box;
  return (
    <div
      class="box op"
      data-role={tensor.role}
      data-contraction={tensor.contraction}
      data-light={tensorLight(tensor.name)}
      {...frame(props)}
    >
      <button type="button" class="box-header" title={tensor.name} {...picks({ tensor: tensor.name })}>
        <Name text={title} />
        <span class="note">{note}</span>
        <Targets box={props.box} />
      </button>
      <Rows {...props} />
    </div>
  );
}

function Move(props: Props<MoveBox>) {
  const { move, title, note } = props.box;
  return (
    <div class="box move-box" {...frame(props)}>
      <button
        type="button"
        class="move"
        title={`${move.tensor}: ${move.before} → ${move.after}`}
        data-kind={move.kind}
        data-light={moveLight(move)}
        {...picksMove(move)}
      >
        <strong>{title}</strong> <span class="note">{note}</span>
      </button>
    </div>
  );
}

function Group(props: Props<GroupBox>) {
  const { box, onToggle } = props;
  const isInside = (name: string) => props.plan.tensors.get(name)?.scopes.some(({ key }) => key === box.scope.key);
  const hidesSelection = !box.children && [...selectedNames.value, ...hoveredNames.value].some(isInside);
  const hits = found.value && !box.children ? contentOf(box).filter((tensor) => found.value?.has(tensor)).length : 0;
  return (
    <div
      class={box.children ? "box group open" : "box group closed"}
      data-shaded={props.depth % 2 === 0}
      data-contraction={isHeavy(box)}
      data-stack={box.scope.stack !== undefined}
      data-light={hidesSelection ? "hovered" : undefined}
      {...frame(props)}
    >
      <button
        type="button"
        class="box-header"
        title={box.scope.path.join(".")}
        aria-expanded={box.children !== undefined}
        onClick={(event) => {
          event.stopPropagation();
          onToggle(box);
        }}
      >
        <span class="group-title">
          <span class="caret" />
          <Name text={box.title} />
          {box.scope.stack && <span class="times">×{box.scope.stack.length}</span>}
        </span>
        {hits > 0 ? <span class="hits">{hits} found</span> : <span class="note">{box.note}</span>}
        <Targets box={box} />
      </button>
      <Rows {...props} />
      {box.moves.length > 0 && (
        <span class={box.moves.every(({ kind }) => kind === "transfer") ? "move-badge transfer" : "move-badge"}>
          {countMoves(box.moves)}
        </span>
      )}
    </div>
  );
}

function Targets({ box: { targets } }: { box: OpBox | GroupBox }) {
  return targets ? (
    <span class="target-tag" data-default={targets === "llvm"}>
      {targets}
    </span>
  ) : null;
}

function Rows({ plan, box, hasDetail }: Props<OpBox | GroupBox>) {
  const light = ({ kind, tensor }: Row) =>
    box.kind === "op" && kind === "result" ? undefined : tensorLight(tensor.name);
  return (
    <>
      {(hasDetail ? box.rows : []).flatMap((row, index) => [
        index === captionedRow(box.rows) && (
          <div key="" class="row caption">
            inside, {NEVER_STORED}
          </div>
        ),
        <div key={row.tensor.name} class="row" data-kind={row.kind} data-light={light(row)}>
          <button
            type="button"
            title={row.tensor.name}
            tabIndex={row.kind === "result" ? -1 : 0}
            {...picks({ tensor: row.tensor.name })}
          >
            <Name text={row.label} />
          </button>
          <AxisChips plan={plan} tensor={row.tensor} />
        </div>,
      ])}
    </>
  );
}
