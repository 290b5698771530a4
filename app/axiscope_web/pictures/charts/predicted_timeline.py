"""One step as it is predicted: each stage's kernels and exchanges, with the time in which kernels wait for those."""

from collections import defaultdict
from typing import NamedTuple

from plotly import graph_objects

from axiscope.documents.plans import Plan, Profile, StepCost
from axiscope.system.wording import TIME_UNITS, format_seconds, format_share, unit_for
from axiscope_web.pictures.charts.figures import (
    BLUE,
    FEW_BARS,
    GREEN,
    GREY,
    SKY,
    VERMILLION,
    Json,
    exchange_name,
    figure,
    hover_text,
    merged_bars,
    pick_steps,
    step_label,
)

TITLE = "Predicted timeline"
LANES = ("compute", "links", "network")
SERIES = {
    "matmul": ("matmuls", BLUE),
    "attention": ("attention", SKY),
    "other": ("other kernels", GREY),
    "communication": ("hidden communication", GREEN),
    "exposed": ("exposed communication", VERMILLION),
}
MAX_NAMED_ROWS = 24


class Span(NamedTuple):
    """A kernel, or the hidden or the exposed part of an exchange."""

    step: StepCost
    series: str
    start: float
    seconds: float

    @property
    def row(self) -> tuple[int, int]:
        return self.step["stage"], LANES.index(self.step["lane"])


def predicted_timeline_chart(plan: Plan, profile: Profile) -> Json:
    steps, end = profile["steps"], plan["totals"]["seconds"]
    spans = [span for step in steps for span in spans_of(step)]
    if not spans or not end:
        return figure([], {}, title=TITLE, summary="Nothing in this program takes a known time.", rows=[])
    size, unit = unit_for(end * 1e9, 1000, TIME_UNITS)
    scale = 1e9 / size
    row_of = {row: number for number, row in enumerate(sorted({span.row for span in spans}))}
    bars = merged_bars(spans, lambda span: (span.row, span.series), lambda span: span.start / end)
    series: dict[str, list[list[Span]]] = defaultdict(list)
    for bar in bars:
        series[bar[0].series].append(sorted(bar, key=lambda span: -span.seconds))
    traces = [
        graph_objects.Bar(
            orientation="h",
            y=[row_of[bar[0].row] for bar in own],
            base=[min(span.start for span in bar) * scale for bar in own],
            x=[sum(span.seconds for span in bar) * scale for bar in own],
            width=0.75,  # or a series that skips rows would get thicker bars
            name=name,
            # Plotly widens a bar of an opaque colour to a whole pixel, which would overstate the thin ones.
            marker={"color": f"{colour}fc", "line": {"width": 0.5 if len(bars) <= FEW_BARS else 0}},
            customdata=[pick_steps(plan, bar[0].step, [span.step for span in bar[1:]]) for bar in own],
            hoverinfo="text",
            hovertext=[_describe(bar) for bar in own],
        )
        for key, (name, colour) in SERIES.items()
        if (own := series[key])
    ]
    has_stages = len({stage for stage, _ in row_of}) > 1
    named = list(row_of)
    if len(named) > MAX_NAMED_ROWS:
        named = [row for row in named if row[1] == 0]
        named = named[:: -(-len(named) // MAX_NAMED_ROWS) or 1]
    ranges = {"Whole step": [0, 1.005 * end * scale]}
    if layer := _middle_layer(plan, steps):
        ranges["One layer"] = [moment * scale for moment in layer]
    layout = {
        "barmode": "overlay",
        "hoverdistance": 4,
        "height": 120 + min(30 * len(row_of), 150 + 12 * len(row_of), 520),
        "xaxis": {"range": ranges["Whole step"], "title": {"text": f"{unit} since the step began"}},
        "yaxis": {
            "range": [len(row_of) - 0.5, -0.5],
            "tickvals": [row_of[row] for row in named],
            "ticktext": [f"stage {stage} " * has_stages + LANES[lane] for stage, lane in named],
            "showgrid": False,
            "fixedrange": True,
        },
    }
    rows = [
        pick_steps(plan, step) | {"label": step_label(step), "value": format_seconds(step["seconds"])}
        for step in sorted(steps, key=lambda step: -step["seconds"])[:100]
    ]
    summary = summary_of(plan, is_merged=len(bars) < len(spans))
    choice = {"ranges": ranges, "scale": "Whole step", "scaled": "xaxis"} if layer else {}
    return figure(traces, layout, title=TITLE, summary=summary, rows=rows, **choice)


def spans_of(step: StepCost) -> list[Span]:
    border = step["end"] - step["exposed_seconds"]
    parts = (
        Span(step, step["work"], step["start"], border - step["start"]),
        Span(step, "exposed", border, step["exposed_seconds"]),
    )
    return [part for part in parts if part.seconds > 1e-6 * step["seconds"]]  # the rest is rounding


def _middle_layer(plan: Plan, steps: list[StepCost]) -> tuple[float, float] | None:
    """From a typical layer's first kernel to the next layer's, if it has a next."""
    starts: dict[tuple[str, ...], float] = {}
    for step in steps:
        if step["kind"] == "op" and (layer := plan["tensors"][step["tensor"]]["layer"]):
            starts.setdefault(tuple(layer), step["start"])
    moments = sorted(starts.values())
    middle = (len(moments) - 1) // 2
    return (moments[middle], moments[middle + 1]) if len(moments) > 1 else None


def summary_of(plan: Plan, is_merged: bool) -> str:
    totals = plan["totals"]
    seconds, exposed = totals["seconds"], totals["exposed_seconds"]
    sentences = [f"One step takes {'at least ' * bool(plan['unpriced'])}{format_seconds(seconds)}."]
    if exposed:
        sentences.append(
            f"For {format_seconds(exposed)} of it, or {format_share(exposed / seconds)}, the busiest device only waits "
            "for communication."
        )
    if totals["bubble"]:
        sentences.append(f"A stage waits for the others for {format_share(totals['bubble'])} of the step.")
    if is_merged:
        sentences.append("Short neighbours share a bar.")
    if not plan["trust"]["checked"]:
        sentences.append("This hardware's figures were never checked against measurements.")
    return " ".join(sentences)


def _describe(bar: list[Span]) -> str:
    step = bar[0].step
    what = exchange_name(step) or (f"{len(step['ops'])} fused ops" if step["ops"][1:] else "")
    exposed = f", {format_seconds(step['exposed_seconds'])} exposed" if step["exposed_seconds"] else ""
    others = f"and {len(bar) - 1:,} shorter" if bar[1:] else ""
    return hover_text(step["tensor"], what, format_seconds(step["seconds"]) + exposed, others)
