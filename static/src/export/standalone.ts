/** Turns an SVG element of the page into a file that needs no style sheet, font or server. */

import { Problem } from "../api/client";

const INHERITED = [
  ...["fill", "fill-opacity", "stroke", "stroke-width", "stroke-opacity", "stroke-dasharray", "stroke-linecap"],
  ...["font-family", "font-size", "font-weight", "text-anchor", "dominant-baseline", "paint-order", "marker-end"],
  "visibility",
];
const DEFAULTS = new Map([
  ["opacity", "1"],
  ["rx", "auto"],
]);
const PAGE_ONLY = /^(class|style|tabindex|role|data-|aria-)/;
const GEOMETRY = /^([xy][12]?|d|width|height|transform|points|c[xy])$/;
// biome-ignore lint/suspicious/noControlCharactersInRegex: XML cannot hold these, and a name may
const NOT_XML = /[\0-\x08\v\f\x0e-\x1f\ufffe\uffff]/g;

const MARGIN = 24;
const PNG_SCALE = 2;
const MIN_PNG_SCALE = 0.75;
/** What every browser's canvas can hold. */
const MAX_PNG = { side: 32_000, pixels: 100_000_000 };

export interface Picture {
  svg: Blob;
  width: number;
  height: number;
}

/** An element's look, and those found so far among its children. Thousands of elements share a few looks. */
interface Look {
  values: Map<string, string>;
  children: Map<string, Look>;
}

export async function standalone(source: SVGSVGElement): Promise<Picture> {
  const box = source.viewBox.baseVal;
  const drawn = box?.width ? box : source.getBBox();
  const [x, y] = [Math.floor(drawn.x) - MARGIN, Math.floor(drawn.y) - MARGIN];
  const [width, height] = [Math.ceil(drawn.width) + 2 * MARGIN, Math.ceil(drawn.height) + 2 * MARGIN];
  const copy = source.cloneNode(true) as SVGSVGElement;
  copyLooks(source, copy, { values: new Map(), children: new Map() });
  const fill = backgroundOf(source);
  const style = element("style", {});
  copy.prepend(style, element("rect", { x, y, width, height, fill, stroke: "none" }));
  for (const [name, value] of Object.entries({ width, height, viewBox: [x, y, width, height].join(" ") })) {
    copy.setAttribute(name, String(value));
  }
  style.textContent = `${await fontFaces()} text { font-variant-ligatures: none }`;
  const text = new XMLSerializer().serializeToString(copy).replace(NOT_XML, "\ufffd");
  return { svg: new Blob([text], { type: "image/svg+xml" }), width, height };
}

function backgroundOf(shown: Element): string {
  const colour = plainColour(getComputedStyle(shown).backgroundColor);
  return colour.startsWith("rgba") && shown.parentElement ? backgroundOf(shown.parentElement) : colour;
}

function element(tag: string, attributes: Record<string, string | number>): Element {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  return made;
}

/** Write on each element of the copy what the style sheets give its original, where its parent does not already. */
function copyLooks(source: Element, copy: Element, parent: Look): void {
  const attributes = [...source.attributes].filter(({ name }) => !GEOMETRY.test(name));
  const key = JSON.stringify([source.tagName, attributes.map(({ name, value }) => [name, value])]);
  const look = parent.children.get(key) ?? lookOf(source);
  parent.children.set(key, look);
  for (const { name } of attributes) {
    if (PAGE_ONLY.test(name) || INHERITED.includes(name)) copy.removeAttribute(name);
  }
  for (const [name, value] of look.values) {
    if (value !== (DEFAULTS.get(name) ?? parent.values.get(name))) copy.setAttribute(name, value);
  }
  let twin = copy.firstElementChild;
  for (const child of source.children) {
    if (twin) copyLooks(child, twin, look);
    twin = twin?.nextElementSibling ?? null;
  }
}

function lookOf(source: Element): Look {
  const style = getComputedStyle(source);
  const names = [...INHERITED, ...DEFAULTS.keys()];
  const values = names.map((name) => [name, plainColour(style.getPropertyValue(name))] as const);
  return { values: new Map(values.filter(([, value]) => value)), children: new Map() };
}

/** Browsers give a mixed colour as `color(srgb …)`, which drawing programs do not read. */
function plainColour(value: string): string {
  const [, red, green, blue, alpha] = value.match(/^color\(srgb (\S+) (\S+) ([^\s)]+)(?: \/ (\S+))?\)$/) ?? [];
  if (!red) return value;
  const channels = [red, green, blue].map((channel) => Math.round(255 * Number(channel))).join(", ");
  return alpha ? `rgba(${channels}, ${alpha})` : `rgb(${channels})`;
}

async function fontFaces(): Promise<string> {
  const faces = [...document.styleSheets].flatMap((sheet) =>
    [...sheet.cssRules].filter((rule) => rule instanceof CSSFontFaceRule),
  );
  const embedded = faces.map(async ({ cssText, parentStyleSheet }) => {
    const address = cssText.match(/url\("(.+?)"\)/)?.[1] ?? "";
    const font = await fetch(new URL(address, parentStyleSheet?.href ?? location.href));
    return cssText.replace(address, await dataUrl(await font.blob()));
  });
  return (await Promise.all(embedded)).join("\n");
}

function dataUrl(blob: Blob): Promise<string> {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}

export async function toPng({ svg, width, height }: Picture): Promise<Blob> {
  const scale = Math.min(PNG_SCALE, MAX_PNG.side / Math.max(width, height), Math.sqrt(MAX_PNG.pixels / width / height));
  if (scale < MIN_PNG_SCALE) {
    throw new Problem(`At ${width} × ${height} px this picture is too large for a PNG. Save it as SVG.`);
  }
  const image = new Image();
  image.src = await dataUrl(svg);
  await image.decode();
  const canvas = new OffscreenCanvas(Math.ceil(width * scale), Math.ceil(height * scale));
  canvas.getContext("2d")?.drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob();
}
