/** Shapes name their colours as the theme's variables, in attributes. The page resolves those; a file needs their values. */

import sheet from "../styles/theme.css" with { type: "text" };

export type Theme = "light" | "dark";

export const SANS = "var(--sans)";
export const MONO = "var(--mono)";

/** An axis group's colour, that of text in its hue, and that of text on it. */
export const hueColours = (hue: number | "none" = "none") => ({
  colour: `var(--hue-${hue})`,
  text: `var(--hue-text-${hue})`,
  textOnColour: `var(--on-hue-${hue})`,
});

export const deviceFill = (hue: number | "mixed" = "mixed") => `var(--device-fill-${hue})`;

/** The value of each variable in a theme. */
export function variablesOf(theme: Theme): Map<string, string> {
  const declarations = sheet.matchAll(/(--[\w-]+): (?:light-dark\((\S+), (\S+)\)|(.+));/g);
  return new Map(
    [...declarations].map(([, name = "", light, dark, both = ""]) => [name, { light, dark }[theme] ?? both]),
  );
}
