/** The figures that the server builds, and the plotly.js that it serves to draw them. */

import { Problem } from "../api/client";
import { addressOf } from "../api/root";

/** What a point stands for: a tensor, or with `kind` a collective or transfer of it. It may stand for `tensors` too. */
export interface Pick {
  tensor: string;
  kind?: string;
  op?: string;
  tensors?: string[];
}

/** A point of a tuning chart stands for a kernel instead, one of a search for a plan or a layout, and one of serving for a batch. */
export type Point = Pick | { kernel: string } | { point: number } | { layout: number } | { batch: number };

export interface Trace {
  customdata?: Point[];
  marker?: { color?: string; symbol?: string };
  /** Set where the points are the program's steps, the first of which is at this x. */
  x0?: number;
}

/** The chart in plain words. */
export interface Meta {
  title: string;
  summary: string;
  rows: (Point & { label: string; value: string })[];
  /** Set where the rows say something that the chart does not. */
  rows_title?: string;
  /** Ranges of the y axis, or of `scaled`, that the user can choose between, and the one that the figure has. */
  ranges?: Record<string, [number, number]>;
  scale?: string;
  scaled?: "xaxis";
}

export interface Figure {
  data: Trace[];
  layout: { meta: Meta; height: number; xaxis?: object; yaxis?: object };
}

export interface Plot extends HTMLElement {
  on(event: "plotly_click", listener: (click: { points: { customdata?: Point }[] }) => void): void;
}

interface Plotly {
  react(host: HTMLElement, data: object[], layout: object, config: object): Promise<Plot>;
  purge(host: HTMLElement): void;
}

let loading: Promise<Plotly> | null = null;

/** plotly.js is many times the size of the page, so it is fetched only once a chart is wanted. */
export function loadPlotly(): Promise<Plotly> {
  loading ??= new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { src: addressOf("static/plotly.min.js") });
    script.onload = () => resolve((window as unknown as { Plotly: Plotly }).Plotly);
    script.onerror = () => {
      loading = null;
      reject(new Problem("The chart library could not be fetched from the server.", { isTransient: true }));
    };
    document.head.append(script);
  });
  return loading;
}
