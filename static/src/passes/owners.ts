/** Which of the plan's tensors each line of a snapshot is about. */

import { boundName } from "./difference";

/** Scripts spell a tensor's name with underscores for whatever an identifier cannot hold. */
const spelling = (name: string) =>
  name
    .replace(/[^\p{L}\p{N}]+/gu, "_")
    .replace(/^_|_$/g, "")
    .replace(/^(?=\d)/, "t");

/** Finds the tensor that a script's variable holds, or is on the way to, as `down_partial` is to `down`. */
export function tensorFinder(names: string[]): (variable?: string) => string | undefined {
  const known = new Map([
    ...names.map((name) => [spelling(name), name] as const),
    ...names.map((it) => [it, it] as const),
  ]);
  return (variable = "") => {
    for (let stem = spelling(variable); stem; stem = stem.replace(/_?[^_]*$/, "")) {
      const name = known.get(variable) ?? known.get(stem);
      if (name !== undefined) return name;
    }
  };
}

/** A loop nest belongs to the first tensor that calls it. */
export function ownersOf(lines: string[], find: ReturnType<typeof tensorFinder>): (string | undefined)[] {
  const callers = new Map(lines.toReversed().map((line) => [line.match(/\(cls\.([^,]+),/)?.[1], boundName(line)]));
  let inside: string | undefined;
  return lines.map((line, index) => {
    const start = /^\s*@/.test(line) ? lines[index + 1] : line;
    inside = start?.match(/^\s*def ([^(]+)\(/)?.[1] ?? inside;
    if (inside === undefined) return undefined;
    if (inside !== "main") return find(callers.get(inside));
    return find(boundName(line) ?? line.match(/^\s*return \(?([^,)]+)/)?.[1]);
  });
}
