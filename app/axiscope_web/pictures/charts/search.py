"""The plans or layouts that a search found: predicted time against peak memory, with the memory limit."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from plotly import graph_objects

from axiscope.documents.layouts import FoundLayout, LayoutsReport
from axiscope.documents.searches import FoundPlan, SearchReport
from axiscope.system.wording import (
    BYTE_UNITS,
    TIME_UNITS,
    format_bytes,
    format_capacity,
    format_seconds,
    mesh_name,
    unit_for,
)
from axiscope_web.pictures.charts import figures
from axiscope_web.pictures.charts.figures import GREY, OKABE_ITO, VERMILLION, Json, hover_text

TITLE = "Time against memory"
HUES = tuple(hue for hue in OKABE_ITO if hue != VERMILLION)  # which is kept for the limit
SYMBOLS = ("circle", "diamond", "square", "triangle-up")  # they tell meshes apart once the hues repeat
FARTHEST_LIMIT = 16  # times the largest peak. A limit further off would squeeze the points into a line
WIDEST_LINEAR = 5


class _Mark(NamedTuple):
    series: str
    peak_bytes: int
    seconds: float
    hover: str


def figure(report: SearchReport) -> Json:
    """Each shape of mesh has a trace, and each mark's `customdata` has its index in the report's `points`."""
    marks = [
        _Mark(
            f"mesh of {' × '.join(str(size) for _, size in point['mesh']) or 1}",
            point["peak_bytes"],
            point["seconds"],
            _describe(point),
        )
        for point in report["points"]
    ]
    remark = " Each time is a lower bound." if report.get("unpriced") else ""
    return _scatter(marks, report["best"], report["memory_limit"], "predicted time", remark)


def layouts_figure(report: LayoutsReport) -> Json:
    """Each mark bears its rank, and its `customdata` has its index in the report's `layouts`."""
    rows = report["layouts"]
    # Serving chooses each layout's batch, so its steps do unequal work.
    per_step = all(row["request"]["workload"]["kind"] in ("train", "forward") for row in rows)
    marks = [
        _Mark(
            "layout, by its rank",
            row["totals"]["peak_bytes"],
            row["totals"]["seconds"] if per_step else 1e6 / (row["totals"]["tokens_per_second"] or math.inf),
            _describe_layout(row),
        )
        for row in rows
    ]
    time = "time for a step" if per_step else "time for a million tokens"
    return _scatter(marks, 0, report["memory_limit"], time, is_ranked=True)


def _scatter(
    marks: list[_Mark], best: int | None, limit: float, time: str, remark: str = "", is_ranked: bool = False
) -> Json:
    if not marks:
        return figures.figure([], {}, title=TITLE, summary="No plan has been found.", rows=[])
    peaks = [mark.peak_bytes for mark in marks]
    shows_limit = min(peaks) / FARTHEST_LIMIT <= limit <= max(peaks) * FARTHEST_LIMIT
    across = _Axis("peak memory per device", [*peaks, *[limit] * shows_limit], 1024, BYTE_UNITS)
    up = _Axis(time, [mark.seconds * 1e9 for mark in marks], 1000, TIME_UNITS)
    places = [(mark.peak_bytes / across.unit, mark.seconds * 1e9 / up.unit) for mark in marks]

    by_series: dict[str, list[int]] = defaultdict(list)
    for index, mark in enumerate(marks):
        by_series[mark.series].append(index)
    traces = []
    for number, (series, members) in enumerate(by_series.items()):
        members.sort(key=places.__getitem__)
        hue = HUES[number % len(HUES)]
        traces.append(
            graph_objects.Scatter(
                x=[places[index][0] for index in members],
                y=[places[index][1] for index in members],
                name=series,
                mode="markers+text" if is_ranked else "lines+markers",
                text=[str(index + 1) for index in members] if is_ranked else None,
                textposition="top right",
                line={"color": f"{hue}66", "width": 1.5},
                marker={
                    "color": hue,
                    "symbol": SYMBOLS[number // len(HUES) % len(SYMBOLS)],
                    "size": [17 if index == best else 11 for index in members],
                    "opacity": 1,
                },
                unselected={"marker": {"opacity": 0.55}},
                customdata=[{"layout" if is_ranked else "point": index} for index in members],
                hoverinfo="text",
                hovertext=[marks[index].hover for index in members],
            )
        )
    layout: Json = {"height": 300, "xaxis": across.layout, "yaxis": up.layout}
    if best is not None:
        layout["annotations"] = [_label_best(*places[best], across, up)]
    summary = "Lower is faster, and further left needs less memory." + remark
    if shows_limit:
        traces[:0] = _beyond(limit, across, up)
    else:
        summary += f" The limit of {format_capacity(limit)} is far to the {'left' if limit < peaks[0] else 'right'}."
    return figures.figure(traces, layout, title=TITLE, summary=summary, rows=[])


class _Axis:
    """An axis around `values`, in the unit that suits them. It is logarithmic where they lie far apart."""

    def __init__(self, title: str, values: Sequence[float], step: int, units: Sequence[str]) -> None:
        self.unit, name = unit_for(min(values), step, units)
        low, high = min(values) / self.unit, max(values) / self.unit
        self.is_log = 0 < low < high / WIDEST_LINEAR
        if self.is_log:
            room = (high / low) ** 0.15
            self.ends = [low / room, high * room]
        else:
            room = 0.2 * max(high - low, high / 4) or 1
            self.ends = [max(0, low - room), high + room]
        self.layout: Json = {"title": {"text": f"{title}, {name}"}, "range": [*map(self.position, self.ends)]}
        if self.is_log:
            steps = (1, 2, 5) if high / low < 300 else (1,)
            ticks = [each * 10.0**power for power in range(-1, math.ceil(math.log10(high)) + 1) for each in steps]
            self.layout |= {"type": "log", "tickvals": ticks, "ticktext": [f"{tick:,.10g}" for tick in ticks]}

    def position(self, value: float) -> float:
        """Plotly wants ranges and annotations as logarithms on a logarithmic axis."""
        return math.log10(value) if self.is_log else value


def _beyond(limit: float, across: _Axis, up: _Axis) -> list[graph_objects.Scatter]:
    """The limit as a line, and a wash over all that lies past it."""
    left, right, (bottom, top) = limit / across.unit, across.ends[1], up.ends
    return [
        graph_objects.Scatter(
            x=[left, left, right, right],
            y=[bottom, top, top, bottom],
            mode="none",
            fill="toself",
            fillcolor=f"{VERMILLION}14",
            showlegend=False,
            hoverinfo="skip",
        ),
        graph_objects.Scatter(
            x=[left, left],
            y=[bottom, top],
            name=f"limit, {format_capacity(limit)}",
            mode="lines",
            line={"color": VERMILLION, "dash": "dash", "width": 1.5},
            legendrank=2000,
            hoverinfo="skip",
        ),
    ]


def _label_best(x: float, y: float, across: _Axis, up: _Axis) -> Json:
    is_left = across.position(x) < sum(across.layout["range"]) / 2
    return {
        "x": across.position(x),
        "y": up.position(y),
        "text": "fastest that fits",
        "ax": 16 if is_left else -16,
        "ay": 16,
        "xanchor": "left" if is_left else "right",
        "standoff": 10,
        "arrowhead": 0,
        "arrowwidth": 1,
        "arrowcolor": GREY,
    }


def _describe(point: FoundPlan) -> str:
    memory = f"{format_bytes(point['peak_bytes'])} at peak{'' if point['fits'] else ', over the limit'}"
    sent = f"{format_bytes(point['sent_bytes'])} sent"
    return hover_text(mesh_name(point["mesh"]), format_seconds(point["seconds"]), memory, sent)


def _describe_layout(row: FoundLayout) -> str:
    parallel, totals = row["request"]["parallel"], row["totals"]
    degrees = ", ".join(
        f"{name}={parallel[name]}" for name in ("pp", "dp", "fsdp", "cp", "tp", "ep") if name in parallel
    )
    speed = f"{totals['tokens_per_second']:,.0f} tokens a second"
    return hover_text(degrees or "one device", speed, f"{format_bytes(totals['peak_bytes'])} at peak")
