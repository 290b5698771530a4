/** The whole graph as plain SVG. */

import { countMoves, NEVER_STORED } from "../format";
import { SANS } from "../pictures/colours";
import type { Picture } from "../pictures/file";
import { chipsWidth, fitted } from "../pictures/measures";
import { ChipShapes, MoveShape, RowMark } from "../pictures/shapes";
import type { Plan } from "../plan/plan";
import { captionedRow, childrenOf, type GroupBox, HEADER_HEIGHT, isHeavy, type OpBox, ROW_HEIGHT } from "./boxes";
import type { Rect } from "./geometry";
import type { Scene } from "./placing";
import { Wires } from "./Wires";

const INSET = 9;
const TITLE_CHARACTER_WIDTH = 7.2;
const NOTE_CHARACTER_WIDTH = 5.6;
/** Of the sheets that show behind a stack. */
const STACK_OFFSETS = [8, 4, 0];

/** `marked` names a tensor to point out. */
export function graphPicture(scene: Scene, marked?: string): Picture {
  const { plan, width, height, placed } = scene;
  const shadeAt = (depth: number) => (depth % 2 === 0 ? "var(--shade)" : "var(--canvas)");
  const shapes = (
    <g transform={`translate(${width / 2} 0)`}>
      {placed.map(({ box, rect, depth }) =>
        box.kind === "group" && box.children ? (
          <Frame key={box.id} box={box} rect={rect} fill={shadeAt(depth)} />
        ) : null,
      )}
      <Wires scene={scene} isLit={() => true} top={-Infinity} bottom={Infinity} />
      {placed.map(({ box, rect, depth }) => {
        if (box.kind === "move")
          return <MoveShape key={box.id} move={box.move} text={`${box.title} · ${box.note}`} rect={rect} />;
        if (childrenOf(box)) return <Heading key={box.id} box={box} rect={rect} backing={shadeAt(depth)} />;
        return <Card key={box.id} plan={plan} box={box} rect={rect} marked={marked} />;
      })}
    </g>
  );
  const notes = [
    "A chip is an axis, in the colour of its group. A filled chip is split on the mesh axes that it names.",
  ];
  if (placed.some(({ box }) => box.kind === "group" && box.scope.stack))
    notes.push("×N marks one layer that stands for N equal ones.");
  if (placed.some(({ box }) => box.note.includes("↳"))) notes.push("↳ stands for wires that are not drawn.");
  return { title: "Graph", shapes, width, height, notes };
}

interface Props {
  box: OpBox | GroupBox;
  rect: Rect;
}

function Frame({ box, rect, fill }: Props & { fill: string }) {
  const offsets = box.kind === "group" && box.scope.stack ? STACK_OFFSETS : [0];
  const radius = box.kind === "op" && box.tensor.role === "input" ? 16 : 8;
  const stroke = isHeavy(box) ? "var(--heavy)" : "var(--outline)";
  return offsets.map((offset) => (
    <rect key={offset} {...rect} x={rect.x + offset} y={rect.y + offset} rx={radius} fill={fill} stroke={stroke} />
  ));
}

/** With `backing`, wires pass behind the words. */
function Heading({ box, rect: { x, y, width }, backing }: Props & { backing?: string }) {
  const times = box.kind === "group" && box.scope.stack ? ` ×${box.scope.stack.length}` : "";
  const note = [box.note, box.targets].filter(Boolean).join(" · ");
  const noteWidth = note.length * NOTE_CHARACTER_WIDTH;
  const title = fitted(box.title + times, width - 2 * INSET - noteWidth, TITLE_CHARACTER_WIDTH);
  const [left, right] = [x + INSET, x + width - INSET];
  const [ink, faintInk] = isHeavy(box) ? ["white", "white"] : [undefined, "var(--muted)"];
  return (
    <>
      {backing && (
        <path
          d={`M${left},${y + 5}h${title.length * TITLE_CHARACTER_WIDTH}v15H${left}zM${right},${y + 5}h${-noteWidth}v15H${right}z`}
          fill={backing}
        />
      )}
      <text x={left} y={y + 16} font-size={12} font-weight={700} fill={ink}>
        {title}
      </text>
      {note && (
        <text x={right} y={y + 16} text-anchor="end" font-family={SANS} fill={faintInk}>
          {note}
        </text>
      )}
    </>
  );
}

function Card({ plan, box, rect, marked }: Props & { plan: Plan; marked?: string }) {
  const { x, y, width } = rect;
  const captioned = captionedRow(box.rows);
  const middleOf = (row: number) =>
    y + HEADER_HEIGHT + 2 + (row + (captioned >= 0 && row >= captioned ? 1.5 : 0.5)) * ROW_HEIGHT;
  const badge = { x: x + INSET, y: middleOf(box.rows.length) - 8, width: width - 2 * INSET, height: 17 };
  const band = isHeavy(box) ? "var(--heavy)" : box.kind === "group" && "var(--accent-wash)";
  return (
    <g class="box">
      <title>{box.kind === "op" ? box.tensor.name : box.scope.path.join(".") || box.title}</title>
      <Frame box={box} rect={rect} fill="var(--raised)" />
      {band && <path d={`M${x + 0.5},${y + 23}v-15q0,-7.5 7.5,-7.5h${width - 16}q7.5,0 7.5,7.5v15z`} fill={band} />}
      <Heading box={box} rect={rect} />
      {captioned >= 0 && (
        <text
          x={x + INSET}
          y={middleOf(captioned) - ROW_HEIGHT + 6}
          font-family={SANS}
          font-style="italic"
          fill="var(--muted)"
        >
          inside, {NEVER_STORED}
        </text>
      )}
      {box.rows.map(({ kind, label, tensor }, row) => (
        <g key={tensor.name}>
          {kind !== "stub" && tensor.name === marked && (
            <RowMark x={x + 3} y={middleOf(row) - ROW_HEIGHT / 2} width={width - 6} height={ROW_HEIGHT} />
          )}
          <text x={x + INSET} y={middleOf(row) + 4} fill={kind === "weight" ? undefined : "var(--muted)"}>
            {fitted(label, width - 2 * INSET - chipsWidth(tensor))}
          </text>
          <ChipShapes plan={plan} tensor={tensor} x={x + width - INSET + 4 - chipsWidth(tensor)} y={middleOf(row)} />
        </g>
      ))}
      {box.kind === "group" && box.moves.length > 0 && <MoveShape text={countMoves(box.moves)} rect={badge} />}
    </g>
  );
}
