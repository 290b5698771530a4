import { SANS } from "./colours";
import type { Picture } from "./file";

const GAP = 48;
const HEADING_HEIGHT = 36;

/** Pictures of one kind in a row, each under its heading. */
export function sideBySide(panels: (readonly [string, Picture])[]): Picture {
  const pictures = panels.map(([, picture]) => picture);
  const leftOf = (index: number) => pictures.slice(0, index).reduce((sum, { width }) => sum + width + GAP, 0);
  const shapes = (
    <>
      {panels.map(([heading, picture], index) => (
        <g key={heading} transform={`translate(${leftOf(index)} ${HEADING_HEIGHT})`}>
          <text y={-HEADING_HEIGHT / 2} font-family={SANS} font-size={16} font-weight={700}>
            {heading}
          </text>
          {picture.shapes}
        </g>
      ))}
    </>
  );
  return {
    title: pictures[0]?.title ?? "",
    shapes,
    width: leftOf(panels.length) - GAP,
    height: HEADING_HEIGHT + Math.max(...pictures.map(({ height }) => height)),
    notes: [...new Set(pictures.flatMap(({ notes }) => notes))],
  };
}
