/** The present view as a file, in the present theme and with the page's fonts inside. */

import { Problem } from "../api/client";
import { metro } from "../axes/map";
import { axesPicture } from "../axes/picture";
import { traceOf } from "../axes/trace";
import { graphPicture } from "../graph/picture";
import { scene } from "../graph/scene";
import type { Theme } from "../pictures/colours";
import { type Picture, type SvgFile, svgFile } from "../pictures/file";
import type { Plan } from "../plan/plan";
import { asMoved } from "../plan/plan";
import { shardingPicture } from "../sharding/picture";
import { factsOf, sidesOf } from "../sharding/sides";
import { axesOf, subject } from "../sharding/subject";
import { shownPlan } from "../state/phase";
import { plan, tab } from "../state/store";

const PNG_SCALE = 2;
const MIN_PNG_SCALE = 0.75;
/** What every browser's canvas can hold. */
const MAX_PNG = { side: 32_000, pixels: 100_000_000 };

/** What draws the present view, if it has a picture and that is ready. */
function drawerOfView(plan: Plan): (() => Picture) | null {
  if (tab.value === "graph") {
    const shown = scene.current.value;
    return shown && (() => graphPicture(shown));
  }
  if (tab.value === "axes") {
    const shown = metro.value;
    return shown && (() => axesPicture(plan, shown, traceOf(shown)));
  }
  const { tensor, explained, move } = subject.value;
  if (tab.value !== "sharding" || !tensor) return null;
  const sides = sidesOf(plan, tensor, explained, move);
  if (sides.length === 0) return null;
  const moved = asMoved(tensor, move);
  return () => shardingPicture({ plan, tensor: moved, sides, axes: axesOf(moved, sides) }, factsOf(tensor, move));
}

export const hasPicture = () => Boolean(plan.value && drawerOfView(plan.value));

export async function pictureOfView(): Promise<SvgFile> {
  const shown = shownPlan.value;
  const picture = shown && drawerOfView(shown)?.();
  if (!shown || !picture) throw new Problem("This view has no picture.");
  return svgFile(shown, picture, presentTheme(), `${await fontFaces()} text { font-variant-ligatures: none }`);
}

function presentTheme(): Theme {
  const { theme } = document.documentElement.dataset;
  if (theme === "light" || theme === "dark") return theme;
  return matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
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
  return (await Promise.all(embedded)).join(" ");
}

function dataUrl(blob: Blob): Promise<string> {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}

export const toSvg = ({ text }: SvgFile) => new Blob([text], { type: "image/svg+xml" });

export async function toPng(file: SvgFile): Promise<Blob> {
  const { width, height } = file;
  const scale = Math.min(PNG_SCALE, MAX_PNG.side / Math.max(width, height), Math.sqrt(MAX_PNG.pixels / width / height));
  if (scale < MIN_PNG_SCALE) {
    throw new Problem(`At ${width} × ${height} px this picture is too large for a PNG. Save it as SVG.`);
  }
  const image = new Image();
  image.src = await dataUrl(toSvg(file));
  await image.decode();
  const canvas = new OffscreenCanvas(Math.ceil(width * scale), Math.ceil(height * scale));
  canvas.getContext("2d")?.drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob();
}
