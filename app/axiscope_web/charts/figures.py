"""What the charts share: the palette, escaping, and the frame around their traces.

A figure has no background and no text colour of its own, so that it suits either theme. Each point's `customdata`
says what a click on it selects, and `layout.meta` says the chart in plain words.
"""

import html
from collections.abc import Sequence
from typing import Any

from plotly import graph_objects

Json = dict[str, Any]

BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILLION = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"
OKABE_ITO = (BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILLION)
GREY = "#8b93a5"
LISTED_ROWS = 12


def escape(text: str) -> str:
    """Text that Plotly shows as it is. It would read tags and entities as HTML, `%{…}` as a field and `$…$` as TeX."""
    return html.escape(text, quote=False).replace("%", "&#37;").replace("$", "&#36;")


def hover_text(heading: str, *lines: str) -> str:
    return "<br>".join([f"<b>{escape(heading)}</b>", *map(escape, lines)])


def pick(tensor: str, kind: str = "op", op: str | None = None) -> Json:
    """What a point stands for: a tensor, or with `kind` a collective or transfer of it."""
    return {"tensor": tensor} | ({} if kind in ("op", "kernel") else {"kind": kind}) | ({"op": op} if op else {})


def figure(traces: Sequence[Any], layout: Json, *, title: str, summary: str, rows: list[Json], **more: Any) -> Json:
    """`rows` are the chart's largest items, each a `pick` with a `label` and a `value`."""
    axis = {"automargin": True, "zeroline": False, "title": {"standoff": 8}}
    frame = {
        "template": {},
        "meta": {"title": title, "summary": summary, "rows": rows[:LISTED_ROWS], **more},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "margin": {"l": 8, "r": 12, "t": 8, "b": 8},
        "height": 260,
        "hovermode": "closest",
        "showlegend": True,
        "legend": {"orientation": "h", "x": 0, "xref": "container", "y": 1.02, "yanchor": "bottom"},
        "xaxis": axis,
        "yaxis": axis,
    }
    built = graph_objects.Figure(layout=frame).update_layout(layout)
    # Adding the traces to `built` would copy and validate every point again.
    return {"data": [trace.to_plotly_json() for trace in traces], "layout": built.layout.to_plotly_json()}
