"""What the charts share: the palette, escaping, and the frame around their traces.

A figure has no background and no text colour of its own, so that it suits either theme. Each point's `customdata`
says what a click on it selects, and `layout.meta` says the chart in plain words.
"""

import html
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from plotly import graph_objects

from axiscope.documents.parts import Json as Json
from axiscope.documents.plans import Move, Plan, StepCost
from axiscope.system.wording import shorten

BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILLION = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"
OKABE_ITO = (BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILLION)
GREY = "#8b93a5"
LISTED_ROWS = 12
MAX_TICKS = 8
MAX_BARS = 3000  # a browser draws more only slowly
FEW_BARS = 200  # with more, seams and marks would hide the bars

Item = TypeVar("Item")


def escape(text: str) -> str:
    """Text that Plotly shows as it is. It would read tags and entities as HTML, `%{…}` as a field and `$…$` as TeX."""
    return html.escape(text, quote=False).replace("%", "&#37;").replace("$", "&#36;")


def hover_text(heading: str, *lines: str) -> str:
    """Lines are kept short enough for a phone."""
    first, *rest = (escape(shorten(line, 44)) for line in (heading, *lines) if line)
    return "<br>".join([f"<b>{first}</b>", *rest])


def move_title(move: Move) -> str:
    kind = move["kind"].replace("_", "-")
    return f"{kind} over {', '.join(move['mesh_axes'])}" if move["mesh_axes"] else kind


def pick(tensor: str, kind: str = "op", op: str | None = None) -> Json:
    """What a point stands for: a tensor, or with `kind` a collective or transfer of it."""
    return {"tensor": tensor} | ({} if kind in ("op", "kernel") else {"kind": kind}) | ({"op": op} if op else {})


def pick_steps(plan: Plan, step: StepCost, others: Sequence[StepCost] = ()) -> Json:
    """A kernel also stands for every op that it fuses, and for those of the `others`."""
    ops = dict.fromkeys(op for each in (step, *others) for op in each["ops"] if op in plan["tensors"])
    return pick(step["tensor"], step["kind"]) | ({"tensors": list(ops)} if ops else {})


def exchange_name(step: StepCost) -> str:
    """The name of a step's collective or transfer, or nothing for a kernel."""
    return "" if step["kind"] == "op" else step["kind"].replace("_", "-")


def step_label(step: StepCost) -> str:
    return f"the {kind} of {step['tensor']}" if (kind := exchange_name(step)) else step["tensor"]


def merged_bars(
    items: list[Item], series: Callable[[Item], Hashable], place: Callable[[Item], float]
) -> list[list[Item]]:
    """A bar for each item. With too many, those of a series share one where their `place`, from 0 to 1, is close."""
    bars, slots = [[item] for item in items], MAX_BARS
    while len(bars) > MAX_BARS and slots:
        merged: dict[tuple[Hashable, int], list[Item]] = defaultdict(list)
        for item in items:
            merged[series(item), int(place(item) * slots)].append(item)
        bars, slots = list(merged.values()), slots // 2
    return bars


def place_ticks(places: Sequence[tuple[int, str]]) -> Json:
    """An axis with a few of these (position, name) marked. The layers of one list go by their numbers."""
    layers = [(position, match) for position, name in places if (match := re.fullmatch(r"(.+)\.(\d+)", name))]
    stems = {match[1] for _, match in layers}
    if len(stems) == 1:
        title, room, ticks = stems.pop(), MAX_TICKS, [(position, match[2]) for position, match in layers]
    else:
        title, room, ticks = "", MAX_TICKS // 2, list(places)
    ticks = ticks[:: -(-len(ticks) // room) or 1]
    return {
        "title": {"text": escape(shorten(title, 40))},
        "tickvals": [position for position, _ in ticks],
        "ticktext": [escape(shorten(name, 14)) for _, name in ticks],
    }


def figure(traces: Sequence[Any], layout: Json, *, title: str, summary: str, rows: list[Json], **more: Any) -> Json:
    """`rows` are the chart's largest items, each a `pick` with a `label` and a `value`."""
    axis = {
        "automargin": True,
        "zeroline": False,
        "ticklabelstandoff": 4,
        "title": {"standoff": 8, "font": {"size": 11}},
    }
    frame = {
        "template": {},
        "meta": {"title": title, "summary": summary, "rows": rows[:LISTED_ROWS], **more},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "margin": {"l": 8, "r": 12, "t": 8, "b": 8},
        "height": 260,
        "minreducedheight": 20,
        "hovermode": "closest",
        "showlegend": True,
        "legend": {"orientation": "h", "x": 0, "y": 1.03, "yanchor": "bottom", "traceorder": "normal"},
        "xaxis": axis,
        "yaxis": axis,
    }
    built = graph_objects.Figure(layout=frame).update_layout(layout)
    # Adding the traces to `built` would copy and validate every point again.
    return {"data": [trace.to_plotly_json() for trace in traces], "layout": built.layout.to_plotly_json()}
