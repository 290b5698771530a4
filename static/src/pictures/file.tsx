/** A picture as an SVG file: under a heading, above its notes, and with nothing that needs the page. */

import type { ComponentChildren } from "preact";
import { renderToString } from "preact-render-to-string";
import { count, formatBytes, formatSizes } from "../format";
import { sizesOf } from "../plan/meshAxes";
import type { Plan } from "../plan/plan";
import { MONO, SANS, type Theme, variablesOf } from "./colours";

const MARGIN = 24;
const HEADING_HEIGHT = 58;
const NOTE_HEIGHT = 18;
/** Generous, since a converter may lack the page's fonts. */
const CHARACTER_WIDTHS = { title: 10, note: 6.4 };

// Quotes in names are escaped, so these match only attributes.
const VARIABLE = /="var\((--[\w-]+)\)"/g;
const PAGE_ONLY = / (?:role|aria-[\w-]+|data-[\w-]+)="[^"]*"/g;
/** XML cannot hold these, even escaped, and a name may. */
const NOT_XML = /[\p{Cc}\p{Cs}\ufffe\uffff]/gu;

/** Shapes that lie between the origin and (width, height). */
export interface Block {
  shapes: ComponentChildren;
  width: number;
  height: number;
}

export interface Picture extends Block {
  title: string;
  notes: string[];
}

export interface SvgFile {
  text: string;
  width: number;
  height: number;
}

/** `fontFaces` is CSS that holds the fonts. Without it a viewer uses those that it has. */
export function svgFile(plan: Plan, picture: Picture, theme: Theme, fontFaces?: string): SvgFile {
  const { title, shapes } = picture;
  const summary = summaryOf(plan);
  const room = Math.max(picture.width, title.length * CHARACTER_WIDTHS.title, summary.length * CHARACTER_WIDTHS.note);
  const notes = picture.notes.flatMap((note) => wrapped(note, Math.floor(room / CHARACTER_WIDTHS.note)));
  const bottom = HEADING_HEIGHT + picture.height + 12;
  const [width, height] = [Math.ceil(room + 2 * MARGIN), Math.ceil(bottom + notes.length * NOTE_HEIGHT + 2 * MARGIN)];
  const markup = renderToString(
    <svg xmlns="http://www.w3.org/2000/svg" viewBox={`0 0 ${width} ${height}`} width={width} height={height}>
      <title>{`${title}. ${summary}`}</title>
      {fontFaces && <style>{fontFaces}</style>}
      <rect width={width} height={height} fill="var(--canvas)" />
      <g transform={`translate(${MARGIN} ${MARGIN})`} font-family={SANS} font-size={12} fill="var(--muted)">
        <text y={14} font-size={16} font-weight={600} fill="var(--text)">
          {title}
        </text>
        <text y={34}>{summary}</text>
        <g transform={`translate(0 ${HEADING_HEIGHT})`} font-family={MONO} font-size={11} fill="var(--text)">
          {shapes}
        </g>
        {notes.map((note, index) => (
          <text key={index} y={bottom + (index + 1) * NOTE_HEIGHT}>
            {note}
          </text>
        ))}
      </g>
    </svg>,
  );
  const variables = variablesOf(theme);
  const text = markup
    .replace(PAGE_ONLY, "")
    .replace(VARIABLE, (_, name: string) => `="${variables.get(name)?.replaceAll('"', "'")}"`)
    .replaceAll("]]>", "]]&gt;") // HTML lets text hold this, and XML does not
    .replace(NOT_XML, "\ufffd");
  return { text, width, height };
}

function summaryOf({ meshes, collectives, totals }: Plan): string {
  const sizes = meshes.map((mesh) => formatSizes(sizesOf(mesh))).join(" and ");
  const sent = `${formatBytes(totals.sent_bytes)} sent by the busiest device`;
  return `Mesh ${sizes} · ${count(collectives.length, "collective")} · ${sent}`;
}

function wrapped(text: string, length: number): string[] {
  const lines: string[] = [];
  for (const word of text.split(" ")) {
    const joined = `${lines.at(-1)} ${word}`;
    if (lines.length > 0 && joined.length <= length) lines[lines.length - 1] = joined;
    else lines.push(word);
  }
  return lines;
}
