/** The request as a command and as a script. Both are pure ASCII, so no text of a user's can act when it is pasted. */

import { API } from "../api/client";
import type { PlanRequest } from "../api/documents";
import { toWire } from "../api/wire";

const LINE_LENGTH = 88;

const hex = (code: number | undefined, digits: number) => (code ?? 0).toString(16).padStart(digits, "0");

/** How a language spells what JSON spells otherwise. */
interface Spelling {
  indent: string;
  scalar: (value: unknown, indent: string) => string;
}

const JSON_SPELLING: Spelling = {
  indent: "  ",
  scalar: (value) => JSON.stringify(value).replace(/[^ -~]/g, (unit) => `\\u${hex(unit.charCodeAt(0), 4)}`),
};

const PYTHON_WORDS = new Map<unknown, string>([
  [true, "True"],
  [false, "False"],
  [null, "None"],
]);

const PYTHON_SPELLING: Spelling = {
  indent: "    ",
  scalar(value, indent) {
    if (typeof value !== "string") return PYTHON_WORDS.get(value) ?? String(value);
    const lines = value
      .split(/(?<=\n)/)
      .map((line) => JSON.stringify(line).replace(/[^ -~]/gu, (character) => `\\U${hex(character.codePointAt(0), 8)}`));
    return lines.length > 1 ? `(\n${lines.map((line) => `${indent}    ${line}\n`).join("")}${indent})` : lines.join("");
  },
};

/** A JSON value, with each list or object on one line if it fits. */
function spell(value: unknown, spelling: Spelling, indent = ""): string {
  if (value === null || typeof value !== "object") return spelling.scalar(value, indent);
  const inner = indent + spelling.indent;
  const items = Object.entries(value)
    .filter(([, item]) => item !== undefined)
    .map(
      ([key, item]) => (Array.isArray(value) ? "" : `${spelling.scalar(key, inner)}: `) + spell(item, spelling, inner),
    );
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const line = open + items.join(", ") + close;
  if (indent.length + line.length <= LINE_LENGTH && !line.includes("\n")) return line;
  return `${open}\n${items.map((item) => inner + item).join(",\n")}\n${indent}${close}`;
}

export const asJson = (request: PlanRequest) => `${spell(toWire(request), JSON_SPELLING)}\n`;

/** A server with a token demands it for a hub model. The command reads it from the shell, and never holds it. */
export const readsToken = ({ program }: PlanRequest) => Boolean(program.hub);

/** The shell expands nothing in a quoted here-document, and no line of JSON can be its end mark. */
export function asCurl(request: PlanRequest): string {
  const url = `'${`${API}/plan`.replaceAll("'", "%27")}'`;
  const access = readsToken(request) ? ' -H "Authorization: Bearer $AXISCOPE_TOKEN"' : "";
  return `curl -sS ${url}${access} -H 'Content-Type: application/json' --data-binary @- <<'REQUEST'\n${asJson(request)}REQUEST\n`;
}

/** An upload's id means something only to its server, so the script reads the file itself where its name is known. */
export function asPython(request: PlanRequest, title: string): string {
  const readsFile = request.program.upload !== undefined && /\.\w+$/.test(title);
  const wire = { ...toWire(request), ...(readsFile ? { program: { path: title } } : {}) };
  return `import axiscope

request = ${spell(wire, PYTHON_SPELLING)}
plan = axiscope.plan(request)
print(plan.to_json()["totals"])
`;
}
