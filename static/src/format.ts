/** Numbers and names as the page prints them. */

import type { Move, Pairs, TensorDocument } from "./api/documents";

function scaled(value: number, step: number, units: string[]): string {
  let unit = 0;
  let rest = value;
  while (rest >= step && unit < units.length - 1) {
    rest /= step;
    unit += 1;
  }
  return `${rest >= 100 ? Math.round(rest) : Number(rest.toPrecision(3))} ${units[unit]}`;
}

export const formatBytes = (bytes: number) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]);

/** Hardware is sold in powers of ten. */
export const formatCapacity = (bytes: number) => scaled(bytes, 1000, ["B", "kB", "MB", "GB", "TB"]);

/** The bytes of `80 GB`, `74.5GiB` or `80g`, or null. A bare number could mean any unit. */
export function parseBytes(text: string): number | null {
  const [, amount, prefix = " ", binary] = text.match(/^\s*(\d*\.?\d+)\s*(?:([kmgt])(i?)b?|b)\s*$/i) ?? [];
  return Math.round(Number(amount) * (binary ? 1024 : 1000) ** " kmgt".indexOf(prefix.toLowerCase())) || null;
}

export const formatAmount = (amount: number) => scaled(amount, 1000, ["", "K", "M", "B", "T"]).replace(" ", "");

/** The amount of `15T`, `300 b`, `1,000` or `2e12`, or null. */
export function parseAmount(text: string): number | null {
  const [, amount, suffix] = text.replaceAll(",", "").match(/^\s*(\d*\.?\d+(?:e\d\d?)?)\s*([kmbt])?\s*$/i) ?? [];
  return Number(amount) * 1000 ** " kmbt".indexOf(suffix?.toLowerCase() ?? " ") || null;
}

/** A time of minutes or more. */
export function formatDuration(seconds: number): string {
  if (seconds < 60) return formatSeconds(seconds);
  const [size, unit] = seconds < 3600 ? [60, "minute"] : seconds < 86400 ? [3600, "hour"] : [86400, "day"];
  const amount = Number((seconds / size).toPrecision(3));
  return count(amount, unit);
}

export const formatDollars = (dollars: number) =>
  `$${dollars >= 1000 ? formatAmount(dollars) : dollars >= 1 ? dollars.toFixed(dollars < 100 ? 2 : 0) : dollars.toPrecision(2)}`;

export const formatFlops = (flops: number) => `${scaled(flops, 1000, ["", "k", "M", "G", "T", "P", "E"])}FLOP`;

export const formatSeconds = (seconds: number) => scaled(seconds * 1e9, 1000, ["ns", "µs", "ms", "s"]);

export function formatShare(share: number): string {
  if (share > 0 && share < 0.001) return "under 0.1%";
  return `${Number((100 * share).toFixed(share < 0.1 || share > 0.99 ? 1 : 0))}%`;
}

/** A change as a share or a multiple, or in the unit of `format` where the amount began at zero or is a count. */
export function formatChange(before: number, after: number, format: (amount: number) => string): string {
  if (before === after) return "same";
  const [sign, ratio] = [after < before ? "−" : "+", after / before];
  if (before === 0 || format === String) return sign + format(Math.abs(after - before));
  if (Math.abs(ratio - 1) < 0.001) return `${sign}<0.1%`;
  return ratio >= 2
    ? `${Number(ratio.toPrecision(3))}×`
    : `${sign}${Number((100 * Math.abs(ratio - 1)).toPrecision(3))}%`;
}

export function formatError(error: number | null): string {
  if (error === null) return "not finite";
  return error === 0 ? "0" : error.toExponential(1);
}

export const formatShape = (shape: number[]) => `[${shape.join(", ")}]`;

export const formatSizes = (sizes: Pairs<number>) => sizes.map(([name, size]) => `${name}=${size}`).join(", ");

/** The engine that runs drawings on the server has no locales. */
export const withCommas = (amount: number | bigint) => String(amount).replace(/\B(?=(\d{3})+$)/g, ",");

export const count = (amount: number, one: string, many = `${one}s`) =>
  `${withCommas(amount)} ${amount === 1 ? one : many}`;

const MAX_RUNS = 8;

/** Numbers in order, with runs shortened: "0–3, 8". Of very many runs, only the first are named. */
export function formatRuns(numbers: readonly number[]): string {
  const runs: number[][] = [];
  for (const number of numbers) {
    const run = runs.at(-1);
    if (run?.at(-1) === number - 1) run.push(number);
    else runs.push([number]);
  }
  const named = runs.length > MAX_RUNS ? runs.slice(0, MAX_RUNS / 2) : runs;
  const text = named.map((run) => (run.length > 2 ? `${run[0]}–${run.at(-1)}` : run.join(", "))).join(", ");
  return named === runs ? text : `${text} and ${withCommas(numbers.length - named.flat().length)} more`;
}

export const formatDevices = (devices: readonly number[]) =>
  `${devices.length > 1 ? "devices" : "device"} ${formatRuns(devices)}`;

/** What a move sends in a step, as its repeats and the size of each. */
export const formatSent = ({ sent_bytes, repeats }: Move) =>
  repeats > 1 ? `${withCommas(repeats)} × ${formatBytes(sent_bytes / repeats)}` : formatBytes(sent_bytes);

export const moveName = (move: Move) => move.kind.replaceAll("_", "-");

/** "all-reduce of maximum", where something travels in place of the tensor. */
export const moveWithPart = (move: Move) => moveName(move) + (move.part ? ` of ${move.part.name}` : "");

export function moveTitle(move: Move): string {
  if (move.from_device !== move.to_device) return `transfer ${move.from_device} → ${move.to_device}`;
  if (move.from_mesh !== move.to_mesh) return `transfer mesh[${move.from_mesh}] → mesh[${move.to_mesh}]`;
  return move.mesh_axes.length ? `${moveWithPart(move)} over ${move.mesh_axes.join(", ")}` : moveWithPart(move);
}

/** "12 all-reduces", or the bare count where naming every kind would take more than `maxKinds`. */
export function countMoves(moves: Move[], maxKinds = 1): string {
  const kinds = new Map<string, number>();
  for (const move of moves) kinds.set(moveName(move), (kinds.get(moveName(move)) ?? 0) + 1);
  if (kinds.size === 0 || kinds.size > maxKinds)
    return count(moves.length, kinds.has("transfer") ? "exchange" : "collective");
  return [...kinds].map(([kind, amount]) => count(amount, kind)).join(", ");
}

/** A dotted name without as much of its start as the reader can see from `scope`. */
export function relativeName(name: string, scope: readonly string[]): string {
  const prefixes = scope.map((_, depth) => `${scope.slice(0, depth + 1).join(".")}.`);
  return name.slice(prefixes.findLast((prefix) => name.startsWith(prefix) && name !== prefix)?.length ?? 0);
}

export const HARDWARE_NAMES = new Map([
  ["h100", "H100"],
  ["h200", "H200"],
  ["b200", "B200"],
  ["a100", "A100"],
  ["tpu-v5e", "TPU v5e"],
  ["host", "Host CPU"],
]);

/** A tensor's op, or nothing where its name already says it, as `query.matmul_1` does. */
export function opNote({ name, op }: { name: string; op: string }): string {
  if (op === "gradient" && /\.grad(_term)?(_\d+)?$/.test(name)) return "";
  const [ending, kind] = [name.replace(/_\d+$/, ""), op].map((text) => text.split(".").at(-1));
  if (op === "annotate_sharding") return "annotation";
  return ending === kind ? "" : op;
}

/** A time or a count of FLOPs, marked as a lower bound if the plan has ops of unknown cost. */
export const atLeast = (plan: { unpriced: readonly string[] } | null | undefined, text: string) =>
  plan?.unpriced.length ? `≥ ${text}` : text;

export const NEVER_STORED = "never stored";

/** The memory that a tensor takes on a device. */
export function formatHolding({ inside, uneven, local_bytes }: TensorDocument): string {
  return inside ? NEVER_STORED : `${formatBytes(local_bytes)} ${uneven ? "on the fullest device" : "per device"}`;
}
