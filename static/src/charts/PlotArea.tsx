import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { useSize } from "../parts/useSize";
import { useLoading } from "../state/loading";
import { choose, isPicked } from "./picks";
import { type Figure, loadPlotly, type Plot } from "./plotly";

const CONFIG = { displayModeBar: false, showTips: false, showAxisDragHandles: false, doubleClick: "reset" };
const FONT = { family: "Inter, system-ui, sans-serif", size: 11 };
const MIN_WIDTH = 200;
const MAX_MARKED_STEPS = 100;

let revisions = 0;

/** A figure, drawn. Its colours of text and grid come from the style sheet, so that they follow the theme. */
export function PlotArea({ figure, range }: { figure: Figure; range?: [number, number] }) {
  const host = useRef<HTMLDivElement>(null);
  const listening = useRef<Plot | null>(null);
  const { width } = useSize(host);
  const lit = figure.data.map(({ customdata = [] }) =>
    customdata.flatMap((point, index) => (isPicked(point) ? [index] : [])),
  );
  // The user's zoom lasts until the figure or its scale changes.
  const uirevision = useMemo(() => ++revisions, [figure, range]);
  const [drawn, setDrawn] = useState(0);
  useLoading(drawn !== uirevision);

  useLayoutEffect(() => {
    const element = host.current;
    if (!element) return;
    let isCurrent = true;
    const isAnyLit = lit.some((points) => points.length > 0);
    const data = figure.data.map((trace, index) => ({ ...trace, selectedpoints: isAnyLit ? lit[index] : null }));
    const curve = figure.data.findIndex(({ x0 }) => x0 !== undefined);
    const scaled = figure.layout.meta.scaled ?? "yaxis";
    const layout = {
      // Plotly writes into the layout that it is given.
      ...structuredClone({ ...figure.layout, [scaled]: { ...figure.layout[scaled], ...(range && { range }) } }),
      width,
      uirevision,
      font: FONT,
      hoverlabel: { font: { ...FONT, size: 12 }, align: "left" },
      // Under a finger, a drag has to scroll the page.
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      shapes: stepMarks(figure.data[curve]?.x0, lit[curve]),
    };
    const draw = async () => {
      const plotly = await loadPlotly();
      // A pane that is hidden or squeezed has no room for axes. It is drawn when it has.
      const plot = isCurrent && width >= MIN_WIDTH ? await plotly.react(element, data, layout, CONFIG) : null;
      if (!plot || listening.current === plot) return;
      listening.current = plot;
      plot.on("plotly_click", ({ points: [point] }) => point?.customdata && choose(point.customdata));
    };
    draw().finally(() => isCurrent && setDrawn(uirevision));
    return () => {
      isCurrent = false;
    };
  }, [uirevision, width, JSON.stringify(lit)]);

  useLayoutEffect(() => {
    const element = host.current;
    return () => element && loadPlotly().then((plotly) => plotly.purge(element));
  }, []);

  const { height, meta } = figure.layout;
  return <div class="chart-plot" ref={host} role="img" aria-label={`${meta.title} chart`} style={{ height }} />;
}

/** A line has no points to light, so the selected steps get a rule each. */
function stepMarks(first: number | undefined, steps: number[] = []): object[] {
  if (first === undefined) return [];
  return steps
    .slice(0, MAX_MARKED_STEPS)
    .map((step) => ({ type: "line", x0: first + step, x1: first + step, yref: "paper", y0: 0, y1: 1 }));
}
