"""The plans that a search found: predicted time against peak memory, with the memory limit."""

import math
from collections import defaultdict
from collections.abc import Sequence

from plotly import graph_objects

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


def figure(report: SearchReport) -> Json:
    """Each shape of mesh has a trace, and each mark's `customdata` has its index in the report's `points`."""
    points, limit = report["points"], report["memory_limit"]
    if not points:
        return figures.figure([], {}, title=TITLE, summary="No plan has been found.", rows=[])
    peaks = [point["peak_bytes"] for point in points]
    shows_limit = min(peaks) / FARTHEST_LIMIT <= limit <= max(peaks) * FARTHEST_LIMIT
    across = _Axis("peak memory per device", [*peaks, *[limit] * shows_limit], 1024, BYTE_UNITS)
    up = _Axis("predicted time", [point["seconds"] * 1e9 for point in points], 1000, TIME_UNITS)
    places = [(point["peak_bytes"] / across.unit, point["seconds"] * 1e9 / up.unit) for point in points]

    by_mesh: dict[str, list[int]] = defaultdict(list)
    for index, point in enumerate(points):
        by_mesh[f"mesh of {' × '.join(str(size) for _, size in point['mesh']) or 1}"].append(index)
    traces = []
    for number, (mesh, members) in enumerate(by_mesh.items()):
        members.sort(key=places.__getitem__)
        hue = HUES[number % len(HUES)]
        traces.append(
            graph_objects.Scatter(
                x=[places[index][0] for index in members],
                y=[places[index][1] for index in members],
                name=mesh,
                mode="lines+markers",
                line={"color": f"{hue}66", "width": 1.5},
                marker={
                    "color": hue,
                    "symbol": SYMBOLS[number // len(HUES) % len(SYMBOLS)],
                    "size": [17 if index == report["best"] else 11 for index in members],
                    "opacity": 1,
                },
                unselected={"marker": {"opacity": 0.55}},
                customdata=[{"point": index} for index in members],
                hoverinfo="text",
                hovertext=[_describe(points[index]) for index in members],
            )
        )
    layout: Json = {"height": 300, "xaxis": across.layout, "yaxis": up.layout}
    if report["best"] is not None:
        layout["annotations"] = [_label_best(*places[report["best"]], across, up)]
    summary = "Lower is faster, and further left needs less memory."
    summary += " Each time is a lower bound." if report.get("unpriced") else ""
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
