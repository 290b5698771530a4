/** Attributes that the parts of a shard picture share. */

import { SANS } from "../pictures/colours";

export const CAPTION = { fill: "var(--muted)", "font-family": SANS, "font-size": 11.5 };
export const TITLE = { fill: "var(--text)", "font-family": SANS, "font-size": 12, "font-weight": 600 };

/** While some devices are lit, whatever belongs to none of them fades. */
export function fading(lit: readonly number[], devices: number[]) {
  const isDim = lit.length > 0 && !devices.some((device) => lit.includes(device));
  return { "data-dim": isDim, opacity: isDim ? 0.3 : undefined };
}
