"""Sampling an image at points that come from data."""

import itertools
import math
from functools import partial, reduce
from typing import Literal

from axiscope.frontends.lowering.activations import clamped
from axiscope.frontends.lowering.emit import Emit
from axiscope.frontends.lowering.shapes import broadcast, picked, reshaped
from axiscope.ir.graph import Node
from axiscope.ir.types import FLOATS, strides_of
from axiscope.ops.registry import expect

Method = Literal["nearest", "linear", "cubic"]
Outside = Literal["zeros", "border", "reflection"]
_MOST_CORNERS = 64
_CUBIC = -0.75


def grid_sample(emit: Emit, x: Node, grid: Node, method: Method, outside: Outside, *, align_corners: bool) -> Node:
    """`grid` is `[batch, *points, axis]`, with the last spatial axis first, and -1 and 1 at the image's ends."""
    rank = x.type.rank - 2
    fits = rank > 0 and grid.type.rank > 1 and (grid.type.shape[0], grid.type.shape[-1]) == (x.type.shape[0], rank)
    expect(fits and {x.type.dtype, grid.type.dtype} <= {*FLOATS}, f"the grid {grid.type} does not fit {x.type}")
    (batch, channels, *space), points = x.type.shape, grid.type.shape[1:-1]
    expect(min(space) > 0, "it cannot sample an empty image")
    expect({"nearest": 1, "linear": 2, "cubic": 4}[method] ** rank <= _MOST_CORNERS, "it has too many axes")
    flat = reshaped(emit, emit.widened(x), (batch, channels, math.prod(space)))
    places = reshaped(emit, emit.widened(grid), (batch, 1, math.prod(points), rank))
    axes = [
        _Axis(emit, size, outside, align_corners).taps(picked(emit, places, 3, rank - 1 - axis), method)
        for axis, size in enumerate(space)
    ]
    terms = []
    for corner in itertools.product(*axes):
        steps = (emit("multiply", at, step) for (at, _), step in zip(corner, strides_of(tuple(space)), strict=True))
        position = broadcast(emit, reduce(partial(emit, "add"), steps), (batch, channels, math.prod(points)))
        weight = emit.cast(reduce(partial(emit, "multiply"), (share for _, share in corner)), flat.type.dtype)
        terms.append(emit("multiply", emit("gather_elements", flat, position, axis=2), weight))
    return emit.cast(reshaped(emit, reduce(partial(emit, "add"), terms), (batch, channels, *points)), x.type.dtype)


class _Axis:
    def __init__(self, emit: Emit, size: int, outside: Outside, align_corners: bool) -> None:
        self._emit, self._size, self._outside = emit, size, outside
        self._low, self._span = 0.0 if align_corners else -0.5, size - align_corners

    def taps(self, normalized: Node, method: Method) -> list[tuple[Node, Node]]:
        """The positions that each point reads along this axis, with their weights."""
        emit = self._emit
        point = emit("add", emit("multiply", emit("add", normalized, 1), self._span / 2), self._low)
        point = point if method == "cubic" else self._folded(point)
        first = emit("round" if method == "nearest" else "floor", point)
        taps = []
        for offset in {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}[method]:
            place = emit("add", first, offset)
            distance = emit("subtract", *((place, point) if offset > 0 else (point, place)))
            inside = clamped(emit, self._folded(place) if method == "cubic" else place, 0, self._size - 1)
            weight = self._weight(distance, method, is_near=offset in (0, 1))
            weight = emit("where", emit("equal", inside, place), weight, 0) if self._outside == "zeros" else weight
            taps.append((emit.cast(inside, "int64"), weight))
        return taps

    def _weight(self, distance: Node, method: Method, is_near: bool) -> Node:
        emit = self._emit
        if method != "cubic":
            return emit("subtract", 1, distance) if method == "linear" else emit.like(1, distance)
        if is_near:
            slope = emit("subtract", emit("multiply", distance, _CUBIC + 2), _CUBIC + 3)
            return emit("add", emit("multiply", slope, emit("square", distance)), 1)
        scaled = emit("multiply", emit("subtract", distance, 1), _CUBIC)
        return emit("multiply", scaled, emit("square", emit("subtract", distance, 2)))

    def _folded(self, point: Node) -> Node:
        emit, span = self._emit, self._span
        if self._outside == "reflection" and span:
            turn = emit("floor_mod", emit("subtract", point, self._low), 2 * span)
            point = emit("subtract", self._low + span, emit("abs", emit("subtract", turn, span)))
        return point if self._outside == "zeros" else clamped(emit, point, 0, self._size - 1)
