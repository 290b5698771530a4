/** Where the lanes and rows of a metro map lie. */

import type { Size } from "../parts/useSize";
import type { Lane, Metro } from "./metro";

export const HEADER_HEIGHT = 46;
export const ARC_ROOM = 24;
const ROW_HEIGHTS = { least: 28, most: 46 };
const MAX_LANE_STRETCH = 70;
/** What the label column takes besides the name: the op and the placement. */
export const LABEL_EXTRAS = 170;
const MAX_LABEL_LENGTH = 80;

export interface Geometry {
  labelWidth: number;
  /** Where the last lane ends. */
  right: number;
  /** Room that each lane gets beyond its own width. */
  stretch: number;
  centres: Map<Lane, number>;
  rowHeight: number;
}

/** Spread the map over a pane of this size. With no size, it takes what it needs. */
export function geometryOf({ rows, lanes }: Metro, size?: Size): Geometry {
  const longestLabel = rows.reduce((most, { label }) => Math.max(most, label.length), 0);
  const lanesWidth = lanes.reduce((sum, lane) => sum + lane.width, ARC_ROOM);
  const wanted = LABEL_EXTRAS + Math.min(longestLabel, MAX_LABEL_LENGTH) * 7.3;
  const { width, height } = size ?? { width: wanted + lanesWidth + 16 * lanes.length, height: 0 };
  const labelWidth = Math.min(wanted, Math.max(width - lanesWidth, Math.min(280, width * 0.5)));
  const stretch = Math.max(0, Math.min(MAX_LANE_STRETCH, (width - labelWidth - lanesWidth) / lanes.length));
  const centres = new Map<Lane, number>();
  let right = labelWidth;
  for (const lane of lanes) {
    centres.set(lane, right + (lane.width + stretch) / 2);
    right += lane.width + stretch;
  }
  const evenHeight = Math.floor((height - HEADER_HEIGHT) / (rows.length + 1));
  const rowHeight = Math.max(ROW_HEIGHTS.least, Math.min(ROW_HEIGHTS.most, evenHeight));
  return { labelWidth, right, stretch, centres, rowHeight };
}
