"""The Graph, Axes and Sharding views as SVG files, drawn with no browser."""

from collections.abc import Sequence
from typing import Any, Literal

from axiscope import Plan
from axiscope_web.pictures.drawings.axes import draw_axes
from axiscope_web.pictures.drawings.graph import draw_graph
from axiscope_web.pictures.drawings.outline import Outline
from axiscope_web.pictures.drawings.sharding import draw_sharding

__all__ = ["View", "draw"]

View = Literal["graph", "axes", "sharding"]


def draw(
    view: View, plan: Plan, document: dict[str, Any], tensor: str | None, opened: Sequence[Sequence[str]] | None = None
) -> bytes:
    """`document` is the plan's JSON. `tensor` is marked, and `opened` has the paths of the graph's open scopes."""
    name = None if tensor is None else plan.explain(tensor)["tensor"]  # which knows other spellings, and near misses
    if view == "sharding":
        return draw_sharding(plan, document, name)
    outline = Outline(document, name)
    return draw_axes(outline) if view == "axes" else draw_graph(outline, opened)
