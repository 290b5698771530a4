/** From a diagram to what the layout takes, and from what it gives to a scene. */

import { type Box, childrenOf } from "./boxes";
import type { Diagram } from "./diagram";
import type { Rect } from "./geometry";
import type { Layout, LayoutInput, LayoutNode } from "./layout";

export interface Scene extends Diagram, Layout {
  /** Every box with its place, each group before its content. */
  placed: { box: Box; rect: Rect; depth: number }[];
}

export function layoutInputOf({ boxes, edges }: Diagram): LayoutInput {
  const toNode = (box: Box): LayoutNode => {
    const { id, width, height } = box;
    return { id, width, height, children: childrenOf(box)?.map(toNode) };
  };
  return {
    nodes: boxes.map(toNode),
    edges: edges.map(({ from, to, tensor }) => ({ from, to, signal: JSON.stringify([from, tensor.name]) })),
  };
}

export function sceneOf(diagram: Diagram, layout: Layout): Scene {
  const place = (box: Box, depth: number): Scene["placed"] => {
    const rect = layout.rects.get(box.id);
    return rect ? [{ box, rect, depth }, ...(childrenOf(box) ?? []).flatMap((child) => place(child, depth + 1))] : [];
  };
  return { ...diagram, ...layout, placed: diagram.boxes.flatMap((box) => place(box, 0)) };
}
