/** The present view as a picture. Graph and Axes draw only what is in view, so each is drawn again, whole. */

import { render } from "preact";
import { Problem } from "../api/client";
import { AxesPicture } from "../axes/AxesPicture";
import { GraphPicture } from "../graph/GraphPicture";
import { scene } from "../graph/scene";
import { plan, tab } from "../state/store";
import { type Picture, standalone } from "./standalone";

const ownPicture = () => document.querySelector<SVGSVGElement>(".view-body svg[data-export]");

function redrawn() {
  if (tab.value === "graph" && scene.current.value) return <GraphPicture scene={scene.current.value} />;
  return tab.value === "axes" && plan.value ? <AxesPicture plan={plan.value} /> : null;
}

export const hasPicture = () => Boolean(redrawn() ?? ownPicture());

export async function pictureOfView(): Promise<Picture> {
  const host = Object.assign(document.createElement("div"), { className: "picture-host" });
  document.body.append(host);
  try {
    render(redrawn(), host);
    const svg = host.querySelector("svg") ?? ownPicture();
    if (!svg) throw new Problem("This view has no picture.");
    return await standalone(svg);
  } finally {
    render(null, host);
    host.remove();
  }
}
