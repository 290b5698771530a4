/** What the layouts of one group's children take and give. */

export interface Point {
  x: number;
  y: number;
}

export interface Rect extends Point {
  width: number;
  height: number;
}

/** Links join indices into `sizes`. A higher index is a port: on the top border if links leave it, else the bottom. */
export interface Structure {
  sizes: { width: number; height: number; isOpen: boolean }[];
  links: [number, number][];
}

/** Routes are pairs of points, one pair for each rank passed: wires run straight through ranks and bend between them. */
export interface Level {
  width: number;
  height: number;
  rects: Rect[];
  routes: Point[][];
}
