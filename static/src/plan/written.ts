/** The meshes and placements that are written in a script, found in its text so that they can be edited there. */

import { pythonLanguage } from "@codemirror/lang-python";
import type { Pairs, PlanRequest } from "../api/documents";
import { globMatches } from "./patterns";

const ANNOTATION = /\b(DTensor|annotate_sharding|redistribute)\b/;
const ENTRY = /\s*(S\s*\[[-\s\d]+\](\s*\/\s*\d+)?|R|\?)\s*/.source;
const PLACEMENT = new RegExp(`^${ENTRY}(,${ENTRY})*$`, "i");
const MESH = /device_mesh\(\s*(?:shape\s*=\s*)?[([]([^)\]]*)[)\]](?:[^()]|\([^()]*\))*\)/;
const FIRST_AXIS_NAMES = /mesh_axes["']\s*:\s*[[(]\s*[[(]([^\])]*)/;

export interface WrittenPlacement {
  text: string;
  /** Where the text is, inside its quotes. */
  from: number;
  to: number;
  line: number;
  isOnFirstMesh: boolean;
}

/** The placement of each annotation, and each constant that holds one. The script is parsed, never run. */
export function writtenPlacements(source: string): WrittenPlacement[] {
  if (!ANNOTATION.test(source)) return [];
  const meshIn = (text: string) => text.match(MESH)?.[0].replace(/\s/g, "");
  const firstMesh = meshIn(source);
  const found: WrittenPlacement[] = [];
  let [line, counted] = [1, 0];
  pythonLanguage.parser.parse(source).iterate({
    enter({ name, node }) {
      const [from, to] = [node.from + 1, node.to - 1];
      if (name !== "String" || !node.parent || !PLACEMENT.test(source.slice(from, to))) return;
      const call = node.parent.name === "ArgList" ? node.parent.parent?.firstChild : null;
      if (call ? !ANNOTATION.test(source.slice(call.from, call.to)) : node.parent.name !== "AssignStatement") return;
      // An operand may be an annotation itself, and the mesh comes after it.
      const fields = source.slice(node.parent.from, node.parent.to);
      const index = [...fields.matchAll(/mesh\s*\[\s*(\d+)\s*\]/g)].at(-1)?.[1];
      const isOnFirstMesh = index ? Number(index) === 0 : (meshIn(fields) ?? firstMesh) === firstMesh;
      line += source.slice(counted, from).match(/\r\n?|\n/g)?.length ?? 0;
      counted = from;
      found.push({ text: source.slice(from, to), from, to, line, isOnFirstMesh });
    },
  });
  return found;
}

/** The script with other text for its placements on the first mesh. */
export function rewritePlacements(source: string, rewrite: (placement: string) => string): string {
  const changed = writtenPlacements(source).filter(({ isOnFirstMesh }) => isOnFirstMesh);
  const pieces = changed.map(({ text, from }, index) => source.slice(changed[index - 1]?.to, from) + rewrite(text));
  return pieces.join("") + source.slice(changed.at(-1)?.to);
}

/** The first mesh that a script declares. A program that declares none has one device. */
export function ownMesh(source = ""): Pairs<number> {
  const names = source.match(FIRST_AXIS_NAMES)?.[1]?.match(/(?<=["'])[^"',\s]+(?=["'])/g);
  const sizes = source.match(MESH)?.[1]?.match(/[^\s,][^,]*/g);
  return sizes?.map((size, index) => [names?.[index] ?? `m${index}`, Number(size)]) ?? [["device", 1]];
}

const BOUND_NAME = /[\p{L}\p{N}_]+(?=\s*:\s*R\.|\s*=\s*R\.)/gu;

/** Whether a script keeps most of the tensors of the request's, and has all that its rules and sizes name. */
export function isRevisionOf({ program, shard = [], dims = [] }: PlanRequest, source: string): boolean {
  const words = new Set(source.match(/[\p{L}\p{N}_]+/gu));
  const names = [...new Set(program.source?.match(BOUND_NAME))];
  return (
    2 * names.filter((name) => words.has(name)).length >= names.length &&
    dims.every(([name]) => words.has(name)) &&
    shard.every(([pattern]) => [...words].some((word) => globMatches(pattern.split(".")[0] ?? "", word)))
  );
}
