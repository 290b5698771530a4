/**
 * The difference between two snapshots. A pass may rewrite every line, which is a plain diff's quadratic case.
 * So lines are aligned by the name that they bind, and words are compared only in the lines on screen.
 */

import { diffArrays, diffWordsWithSpace } from "diff";
import type { Span } from "../parts/highlighting";

const MAX_MOVED_LINES = 2000;
const MAX_CHANGED_WORDS = 100;
/** A space or a bracket that two changes happen to share does not part them. */
const MAX_BRIDGED_GAP = 2;
const CONTEXT_LINES = 2;

export interface Row {
  kind: "same" | "added" | "removed" | "fold";
  text: string;
  /** Its line in the newer snapshot, from 1. */
  number?: number;
  /** For a line that was removed, its line in the older snapshot. */
  formerNumber?: number;
  /** The other version of a line that changed. */
  partner?: string;
}

export const boundName = (line: string) => line.match(/^\s*([\p{L}\p{N}_]+)(?::| =) /u)?.[1];

const keyOf = (line: string) => boundName(line) ?? line.trim().replace(/\(.*/, "(");

export const linesOf = (script: string) => script.trimEnd().split("\n");

/** The indices of the lines that stay, in both snapshots. */
function align(before: string[], after: string[]): [number, number][] {
  const keys = [before.map(keyOf), after.map(keyOf)];
  // A key that only one side has cannot match. Leaving those out keeps the search short.
  const [old = [], present = []] = keys.map((own, side) => {
    const others = new Set(keys[1 - side]);
    return own.flatMap((key, index) => (others.has(key) ? [{ key, index }] : []));
  });
  const [oldKeys = [], presentKeys = []] = [old, present].map((lines) => lines.map(({ key }) => key));
  const pairs: [number, number][] = [];
  let [from, to] = [0, 0];
  for (const { added, removed, count } of diffArrays(oldKeys, presentKeys, { maxEditLength: MAX_MOVED_LINES }) ?? []) {
    for (let step = 0; step < count && !added && !removed; step++) {
      pairs.push([old[from + step]?.index ?? 0, present[to + step]?.index ?? 0]);
    }
    from += added ? 0 : count;
    to += removed ? 0 : count;
  }
  return pairs;
}

const STRING_OR_COMMENT = /("(?:[^"\\]|\\.)*")|\s*#.*/g;

/** Each pass words its comments anew, which changes nothing in the program. */
function codeOf(lines: string[]) {
  const all = lines.map((line, index) => ({ text: line.replace(STRING_OR_COMMENT, "$1"), number: index + 1 }));
  return all.filter(({ text, number }) => text || !lines[number - 1]);
}

/** The code of both snapshots, with each changed line's old version just above its new one. */
export function difference(olderLines: string[], newerLines: string[]): Row[] {
  const [before, after] = [codeOf(olderLines), codeOf(newerLines)];
  const textsOf = (code: typeof before) => code.map(({ text }) => text);
  const removal = ({ text, number }: (typeof before)[number]): Row => ({ kind: "removed", text, formerNumber: number });
  const rows: Row[] = [];
  let [from, to] = [0, 0];
  for (const [old, present] of [...align(textsOf(before), textsOf(after)), [before.length, after.length] as const]) {
    for (const line of before.slice(from, old)) rows.push(removal(line));
    for (const line of after.slice(to, present)) rows.push({ kind: "added", ...line });
    const [was, line] = [before[old], after[present]];
    [from, to] = [old + 1, present + 1];
    if (!was || !line) break;
    if (was.text === line.text) rows.push({ kind: "same", ...line });
    else rows.push({ ...removal(was), partner: line.text }, { kind: "added", ...line, partner: was.text });
  }
  return rows;
}

/** The changes with a little context. Each run of lines between them becomes one row that counts it. */
export function foldUnchanged(rows: Row[]): Row[] {
  const isNearChange = (index: number) =>
    rows.slice(Math.max(0, index - CONTEXT_LINES), index + CONTEXT_LINES + 1).some(({ kind }) => kind !== "same");
  const kept: Row[] = [];
  let hidden: Row[] = [];
  const fold = () => {
    kept.push(
      ...(hidden.length > 2 ? [{ kind: "fold" as const, text: `⋯ ${hidden.length} unchanged lines` }] : hidden),
    );
    hidden = [];
  };
  for (const [index, row] of rows.entries()) {
    if (isNearChange(index)) {
      fold();
      kept.push(row);
    } else {
      hidden.push(row);
    }
  }
  fold();
  return kept;
}

/** The words of a changed line that its other version lacks. */
export function changedWords({ kind, text, partner }: Row): Span[] {
  if (partner === undefined) return [];
  const [before, after] = kind === "added" ? [partner, text] : [text, partner];
  const spans: Span[] = [];
  let from = 0;
  for (const part of diffWordsWithSpace(before, after, { maxEditLength: MAX_CHANGED_WORDS }) ?? []) {
    if (kind === "added" ? part.removed : part.added) continue;
    const last = spans.at(-1);
    if ((part.added || part.removed) && last && from - last.to <= MAX_BRIDGED_GAP) last.to = from + part.value.length;
    else if (part.added || part.removed) spans.push({ from, to: from + part.value.length, class: "changed-words" });
    from += part.value.length;
  }
  return spans;
}
