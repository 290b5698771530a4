import { ChipShapes, fitted, MoveShape } from "../export/shapes";
import { countMoves } from "../format";
import { chipsWidth } from "../parts/AxisChip";
import type { Plan } from "../plan/plan";
import { type GroupBox, HEADER_HEIGHT, isHeavy, type OpBox, ROW_HEIGHT } from "./boxes";
import type { Rect } from "./level";
import { childrenOf, type Scene } from "./scene";
import { Wires } from "./Wires";

const INSET = 9;
const TITLE_CHARACTER_WIDTH = 7.2;
const NOTE_CHARACTER_WIDTH = 5.6;

/** The whole graph as plain SVG, with the groups that are open on the page. */
export function GraphPicture({ scene }: { scene: Scene }) {
  const { plan, width, height, placed } = scene;
  const frame = [-width / 2, 0, width, height];
  return (
    <svg class="exported" viewBox={frame.join(" ")}>
      <title>Graph</title>
      {placed.map(({ box, rect, depth }) =>
        box.kind === "group" && box.children ? <Frame key={box.id} box={box} rect={rect} depth={depth} /> : null,
      )}
      <g class="wires">
        <Wires scene={scene} isLit={() => true} top={-Infinity} bottom={Infinity} />
      </g>
      {placed.map(({ box, rect, depth }) =>
        box.kind === "move" ? (
          <MoveShape key={box.id} kind={box.move.kind} text={`${box.title} · ${box.note}`} rect={rect} />
        ) : (
          <g key={box.id} class="box-shape" data-look={lookOf(box)} data-shaded={depth % 2 === 0}>
            {!childrenOf(box) && <Card plan={plan} box={box} rect={rect} />}
            <Heading box={box} rect={rect} />
          </g>
        ),
      )}
    </svg>
  );
}

function lookOf(box: OpBox | GroupBox): string {
  if (isHeavy(box)) return "contraction";
  if (box.kind === "op") return "plain";
  return box.children ? "open" : "closed";
}

function Frame({ box, rect, depth }: { box: OpBox | GroupBox; rect: Rect; depth?: number }) {
  const offsets = box.kind === "group" && box.scope.stack ? [8, 4, 0] : [0];
  const radius = box.kind === "op" && box.tensor.role === "input" ? 16 : 8;
  return (
    <g class={depth === undefined ? "card-shape" : "frame-shape"} data-shaded={(depth ?? 0) % 2 === 0}>
      {offsets.map((offset) => (
        <rect key={offset} {...rect} x={rect.x + offset} y={rect.y + offset} rx={radius} />
      ))}
    </g>
  );
}

function Heading({ box, rect: { x, y, width } }: { box: OpBox | GroupBox; rect: Rect }) {
  const times = box.kind === "group" && box.scope.stack ? ` ×${box.scope.stack.length}` : "";
  const note = [box.note, box.targets].filter(Boolean).join(" · ");
  const room = width - 2 * INSET - note.length * NOTE_CHARACTER_WIDTH;
  return (
    <>
      <text class="title" x={x + INSET} y={y + 16}>
        {fitted(box.title + times, room, TITLE_CHARACTER_WIDTH)}
      </text>
      <text class="note" x={x + width - INSET} y={y + 16}>
        {note}
      </text>
    </>
  );
}

function Card({ plan, box, rect }: { plan: Plan; box: OpBox | GroupBox; rect: Rect }) {
  const { x, y, width } = rect;
  const middleOf = (row: number) => y + HEADER_HEIGHT + 2 + (row + 0.5) * ROW_HEIGHT;
  const badge = { x: x + INSET, y: middleOf(box.rows.length) - 8, width: width - 2 * INSET, height: 17 };
  return (
    <>
      <Frame box={box} rect={rect} />
      <path class="band" d={`M${x},${y + 23}v-15a8,8 0 0 1 8,-8h${width - 16}a8,8 0 0 1 8,8v15z`} />
      {box.rows.map(({ kind, label, tensor }, row) => (
        <g key={tensor.name}>
          <text class="label" data-kind={kind} x={x + INSET} y={middleOf(row) + 4}>
            {fitted(label, width - 2 * INSET - chipsWidth(tensor))}
          </text>
          <ChipShapes plan={plan} tensor={tensor} x={x + width - INSET + 4 - chipsWidth(tensor)} y={middleOf(row)} />
        </g>
      ))}
      {box.kind === "group" && box.moves.length > 0 && <MoveShape kind="" text={countMoves(box.moves)} rect={badge} />}
    </>
  );
}
