/** Pictures are laid out with no browser to measure text, so they count characters. */

import type { Tensor } from "../plan/tensor";

/** The width of a character of 11 px monospace. */
export const CHARACTER_WIDTH = 6.6;
const CHIP_PADDING = 14;
const CHIP_GAP = 3;

export function chipLabel(tensor: Tensor, axis: number): string {
  return [tensor.shape[axis], ...(tensor.split_on[axis] ?? [])].join("/");
}

export function chipsWidth(tensor: Tensor, axes = tensor.shape.map((_, axis) => axis)): number {
  return axes.reduce(
    (sum, axis) => sum + chipLabel(tensor, axis).length * CHARACTER_WIDTH + CHIP_PADDING + CHIP_GAP,
    0,
  );
}

/** A name that does not fit loses its start, since dotted names differ at their ends. */
export function fitted(text: string, width: number, characterWidth = CHARACTER_WIDTH): string {
  const [characters, room] = [[...text], Math.max(2, Math.floor(width / characterWidth))];
  return characters.length > room ? `…${characters.slice(1 - room).join("")}` : text;
}
