import { count } from "../format";
import { SANS } from "./colours";
import type { Block } from "./file";
import { CHARACTER_WIDTH } from "./measures";

const MAX_ROWS = 16;
const ROW_HEIGHT = 24;
const COLUMN_GAP = 28;

/** A table in plain SVG. Of a long one, only the first rows are drawn and the rest are counted. */
export function tableBlock(headings: string[], rows: string[][]): Block {
  const shown = rows.slice(0, MAX_ROWS);
  const lefts = [0];
  for (const [column, heading] of headings.entries()) {
    const longest = Math.max(heading.length, ...shown.map((row) => row[column]?.length ?? 0));
    lefts.push((lefts[column] ?? 0) + longest * CHARACTER_WIDTH + COLUMN_GAP);
  }
  const width = (lefts.at(-1) ?? 0) - COLUMN_GAP;
  const line = (cells: string[], row: number) =>
    cells.map((cell, column) => (
      <text key={column} x={lefts[column]} y={row * ROW_HEIGHT + 16}>
        {cell}
      </text>
    ));
  const rest = rows.length > MAX_ROWS ? [`and ${count(rows.length - MAX_ROWS, "more row")}`] : [];
  const shapes = (
    <g class="table">
      <g font-family={SANS} font-weight={600} fill="var(--muted)">
        {line(headings, 0)}
        {line(rest, shown.length + 1)}
      </g>
      {shown.map((cells, index) => (
        <g key={index} class="row">
          <path d={`M0,${(index + 1) * ROW_HEIGHT}h${width}`} stroke="var(--outline)" stroke-width={0.5} />
          {line(cells, index + 1)}
        </g>
      ))}
    </g>
  );
  return { shapes, width, height: (1 + shown.length + rest.length) * ROW_HEIGHT };
}
