/** Colours for compiler output. Lines are read one at a time, so a diff or a listing of any length costs the same. */

const NUMBER = String.raw`\b(?:0[xXfF][\da-fA-F]+|\d+(?:\.\d+)?(?:e[-+]?\d+)?[uif]?)\b`;
const STRING = String.raw`"(?:[^"\\]|\\.)*"`;
const words = (list: string) => String.raw`\b(?:${list.replaceAll(" ", "|")})\b`;

/** Each key is a `tok-` class of the style sheet, and the first that matches wins. `plain` has no colour. */
function grammar(tokens: Record<string, string>): RegExp {
  const rest = { string: STRING, number: NUMBER, plain: String.raw`[A-Za-z_][\w.]*` };
  const all = [...Object.entries(tokens), ...Object.entries(rest).filter(([name]) => !(name in tokens))];
  return new RegExp(all.map(([name, pattern]) => `(?<${name}>${pattern})`).join("|"), "g");
}

const GRAMMARS = {
  script: grammar({
    comment: "#.*",
    keyword: `@[\\w.]+|${words("class def return for in with if else and or not parallel lambda")}`,
    propertyName: String.raw`\b[A-Za-z_][\w.]*(?=\()`,
  }),
  shell: grammar({ comment: "^#.*", propertyName: String.raw`(?<=^|\s)--[\w-]+` }),
  schedule: grammar({ comment: "#.*", keyword: String.raw`^\w+` }),
  llvm: grammar({
    comment: ";.*",
    className: String.raw`^[\w.]+:|@[\w.]+|${words("i\\d+ float double half bfloat ptr void label")}`,
    plain: String.raw`[%!#][\w.]+|(?<!^ +|= )\b(?!define|declare)[A-Za-z_]\w*`,
    keyword: String.raw`\b[a-z_]+\b`,
  }),
  assembly: grammar({
    comment: "(?://|# ).*",
    className: String.raw`^[\w.$]+:|[.$]L[\w$]+`,
    keyword: String.raw`(?<=^\s*(?:@!?%\w+\s+)?)[a-z][\w.:]*`,
    string: String.raw`${STRING}|(?<=^|[\s(])\.[a-z]\w*`,
    plain: String.raw`%?[A-Za-z_][\w.]*`,
  }),
  wgsl: grammar({
    comment: "//.*",
    keyword: `@\\w+|${words("fn var let const for loop while if else return break continue struct enable")}`,
    className: words("[iuf](?:16|32) bool vec[234] array atomic"),
    propertyName: String.raw`\b\w+(?=\()`,
  }),
  markdown: grammar({ keyword: "^#+ .*", string: "`[^`]*`", comment: String.raw`\|(?: ?:?-+:? ?\|)*` }),
  report: grammar({ propertyName: words("registers smem spill stack") }),
};

export type Language = keyof typeof GRAMMARS;

export interface Span {
  from: number;
  to: number;
  class: string;
}

export function tokensOf(line: string, language: Language): Span[] {
  return [...line.matchAll(GRAMMARS[language])].flatMap(({ 0: text, index, groups = {} }) => {
    const kind = Object.keys(groups).find((name) => groups[name] !== undefined);
    return kind === "plain" || !text ? [] : [{ from: index, to: index + text.length, class: `tok-${kind}` }];
  });
}
