/** Charts that fetch their own figures. */

import { signal } from "@preact/signals";
import { useLayoutEffect, useState } from "preact/hooks";
import type { PlanRequest } from "../api/documents";
import { api } from "../api/routes";
import { Awaited } from "../parts/Awaited";
import { resource } from "../state/resource";
import { plannedRequest } from "../state/store";
import { PlotArea } from "./PlotArea";
import { choose } from "./picks";
import { type Figure, loadPlotly, type Meta } from "./plotly";
import "../styles/charts.css";

/** A figure that is fetched, with the library to draw it, only while its chart is on the page. */
function source<Key>(name: string, load: (key: Key, abort: AbortSignal) => Promise<Figure>) {
  const wanted = signal<Key | null>(null);
  const figure = resource(wanted, async (key, abort) => (await Promise.all([load(key, abort), loadPlotly()]))[0]);
  return { name, wanted, figure };
}

const planSource = (kind: string) => source<PlanRequest>(kind, (request, abort) => api.planChart(request, kind, abort));

const PLAN_SOURCES = {
  timeline: planSource("timeline"),
  memory: planSource("memory"),
  traffic: planSource("traffic"),
  roofline: planSource("roofline"),
  serving: planSource("serving"),
};

/** Its key is a job's id, and then after a space whatever tells one version of its figure from the next. */
const jobSource = (kind: string, path = kind) =>
  source<string>(kind, (key, abort) => api.jobChart(key.split(" ")[0] ?? key, path, abort));

const TIMELINE = jobSource("timeline");
const JOB_SOURCES = {
  "best-so-far": jobSource("best-so-far"),
  roofline: jobSource("roofline"),
  losses: jobSource("losses", "charts/losses"),
  search: jobSource("search", "charts/search"),
  layouts: jobSource("layouts", "charts/layouts"),
};

export function PlanChart({ kind }: { kind: keyof typeof PLAN_SOURCES }) {
  return <Chart key={kind} source={PLAN_SOURCES[kind]} subject={plannedRequest.value} hasHeading />;
}

/** `job` is the id of a finished run. */
export function TimelineChart({ job }: { job: string }) {
  return <Chart key={job} source={TIMELINE} subject={job} />;
}

/** `job` is the id of a job that has a report. The figure is fetched again when `version` changes. */
export function JobChart({ kind, job, version }: { kind: keyof typeof JOB_SOURCES; job: string; version: number }) {
  return <Chart key={job} source={JOB_SOURCES[kind]} subject={`${job} ${version}`} hasHeading isLive />;
}

/** How the search's chart draws the plan of that index, once it does. */
export const searchMarker = (index: number) =>
  JOB_SOURCES.search.figure.latest.value?.value.data.find(({ customdata }) =>
    customdata?.some((each) => "point" in each && each.point === index),
  )?.marker;

interface Props<Key> {
  source: ReturnType<typeof source<Key>>;
  subject: Key | null;
  hasHeading?: boolean;
  /** Whether a new subject waits for the figure on its way. Else a slow server would never get one through. */
  isLive?: boolean;
}

function Chart<Key>({ source: { name, wanted, figure }, subject, hasHeading, isLive }: Props<Key>) {
  const [chosenScale, chooseScale] = useState<string | null>(null);
  const isWaiting = isLive && figure.pending.value;
  useLayoutEffect(() => {
    if (!isWaiting) wanted.value = subject;
  }, [subject, isWaiting]);
  useLayoutEffect(
    () => () => {
      wanted.value = null;
      figure.latest.value = null;
    },
    [],
  );

  const [shown, problem] = [figure.latest.value?.value, figure.problem.value];
  if (problem || !shown) {
    return (
      <figure class="chart waiting" data-chart={name}>
        <Awaited source={figure} message={`Drawing the ${name} chart…`} />
      </figure>
    );
  }
  const { meta } = shown.layout;
  const scale = chosenScale ?? meta.scale ?? "";
  return (
    <figure class="chart" data-chart={name} aria-busy={figure.pending.value}>
      <figcaption>
        {hasHeading && <h2>{meta.title}</h2>}
        {meta.ranges && (
          <fieldset class="chart-scales" aria-label="Scale">
            {Object.keys(meta.ranges).map((each) => (
              <button key={each} type="button" aria-pressed={each === scale} onClick={() => chooseScale(each)}>
                {each}
              </button>
            ))}
          </fieldset>
        )}
        <p class="muted">{meta.summary}</p>
      </figcaption>
      {shown.data.length > 0 && <PlotArea figure={shown} range={meta.ranges?.[scale]} />}
      {meta.rows.length > 0 && <Largest rows={meta.rows} title={meta.rows_title} />}
    </figure>
  );
}

/** The chart's largest items as text, which a keyboard and a screen reader can use too. */
function Largest({ rows, title }: { rows: Meta["rows"]; title?: string }) {
  return (
    <details class="chart-rows" open={title !== undefined}>
      <summary>{title ?? "The largest, as a list"}</summary>
      <ol>
        {rows.map((row, index) => (
          <li key={index}>
            <button type="button" onClick={() => choose(row)}>
              <code>{row.label}</code>
              <span>{row.value}</span>
            </button>
          </li>
        ))}
      </ol>
    </details>
  );
}
