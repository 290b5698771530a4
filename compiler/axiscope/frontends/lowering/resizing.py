"""Resizing, one axis at a time. Where each result samples is known while reading, so it is a lookup by a table."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from axiscope.frontends.lowering.emit import Emit
from axiscope.frontends.lowering.shapes import expect_small_table
from axiscope.ir.graph import Node
from axiscope.ir.types import FLOATS, Array
from axiscope.ops.registry import expect

Coordinates = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]  # fmt: skip
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "round"]


class Sampling(NamedTuple):
    """The names are ONNX's."""

    method: Literal["nearest", "linear", "cubic"]
    coordinates: Coordinates = "half_pixel"
    rounding: Rounding = "round_prefer_floor"  # of "nearest"; "round" takes halves to even
    cubic_coefficient: float = -0.75
    antialias: bool = False  # the filter widens as the axis shrinks
    exclude_outside: bool = False  # taps beyond an end count for nothing, and do not repeat the edge
    extrapolation: float = 0.0  # of "tf_crop_and_resize"
    slack: float = 0.0  # added to a point before it is rounded
    multiplies: bool = False  # by the inverse of the scale, which can move a point off a tie that dividing would meet


class Extent(NamedTuple):
    """What one axis becomes."""

    size: int
    scale: float | None = None  # if it is not the ratio of the sizes
    region: tuple[float, float] = (0.0, 1.0)  # of "tf_crop_and_resize"


def resize(emit: Emit, x: Node, extents: Mapping[int, Extent], sampling: Sampling) -> Node:
    dtype = x.type.dtype
    if sampling.method != "nearest":
        x = emit.widened(x) if dtype in FLOATS else emit.cast(x, "float32")
    outside = []
    # The axes that shrink most go first, and leave less for the others.
    for axis, extent in sorted(extents.items(), key=lambda item: item[1].size / max(x.type.shape[item[0]], 1)):
        size = x.type.shape[axis]
        expect(size > 0 and extent.size > 0, "it cannot resize from or to an empty axis")
        expect_small_table(extent.size)
        scale = extent.scale or extent.size / size
        points = _points(size, extent, scale, sampling)
        x = resample(emit, x, axis, points, scale, sampling)
        if sampling.coordinates == "tf_crop_and_resize" and (beyond := (points < 0) | (points > size - 1)).any():
            outside.append(beyond.reshape(-1, *(1,) * (x.type.rank - axis - 1)))
    for beyond in outside:
        x = emit("where", emit.constant(beyond), sampling.extrapolation, x)
    return emit.cast(x if x.type.dtype == dtype or dtype in FLOATS else emit("round", x), dtype)


def _points(size: int, extent: Extent, scale: float, sampling: Sampling) -> Array:
    """Where each result lies along the operand. Runtimes choose a nearest one in float32, and so does this."""
    places: Array = np.arange(extent.size, dtype="float32" if sampling.method == "nearest" else "float64")
    count, (start, end) = extent.size, extent.region

    def stretched(points: Array) -> Array:
        return points * (1 / scale) if sampling.multiplies else points / scale

    match sampling.coordinates:
        case "asymmetric":
            return stretched(places)
        case "align_corners" if sampling.multiplies:
            return places * ((size - 1) / max(count - 1, 1))
        case "align_corners":
            return np.asarray(places * (size - 1) / max(count - 1, 1))
        case "tf_half_pixel_for_nn":
            return stretched(places + 0.5)
        case "tf_crop_and_resize" if count > 1:
            return start * (size - 1) + places * (end - start) * (size - 1) / (count - 1)
        case "tf_crop_and_resize":
            return places + (start + end) * (size - 1) / 2
        case "pytorch_half_pixel" if count == 1:
            return places
        case "half_pixel_symmetric":
            return stretched(places + 0.5) - 0.5 + size / 2 * (1 - count / (scale * size))
    return stretched(places + 0.5) - 0.5


def resample(emit: Emit, x: Node, axis: int, points: Array, scale: float, sampling: Sampling) -> Node:
    """The values at any `points` along an axis. Only antialiasing needs the `scale`."""
    size = x.type.shape[axis]
    expect(np.isfinite(points).all(), "its scales and its region must be finite")
    if sampling.method == "nearest":
        return taken(
            emit, x, axis, np.clip(_ROUNDINGS[sampling.rounding](points + sampling.slack), 0, size - 1).astype("int64")
        )
    squeeze = min(scale, 1) if sampling.antialias else 1
    if squeeze == 1 and np.array_equal(points, np.arange(size)):
        return x
    reach = math.ceil((1 if sampling.method == "linear" else 2) / squeeze)
    expect_small_table(2 * reach * len(points))
    taps = np.floor(points)[:, None] + np.arange(1 - reach, reach + 1)
    distance, a = np.abs(taps - points[:, None]) * squeeze, sampling.cubic_coefficient
    if sampling.method == "linear":
        weights = np.maximum(1 - distance, 0)
    else:
        near, far = ((a + 2) * distance - a - 3) * distance**2 + 1, a * (distance - 1) * (distance - 2) ** 2
        weights = np.select([distance <= 1, distance < 2], [near, far])
    inside = np.clip(taps, 0, size - 1)
    weights = weights * (inside == taps) if sampling.exclude_outside else weights
    totals = weights.sum(1, keepdims=True)
    return mixed(emit, x, axis, inside.astype("int64"), weights / np.where(totals, totals, 1))


_ROUNDINGS = {
    "round_prefer_floor": lambda points: np.ceil(points.astype("float64") - 0.5),
    "round_prefer_ceil": lambda points: np.floor(points.astype("float64") + 0.5),
    "floor": lambda points: np.floor(points),
    "ceil": lambda points: np.ceil(points),
    "round": lambda points: np.rint(points),
}


def taken(emit: Emit, x: Node, axis: int, places: Array) -> Node:
    """A lookup by a known vector. A repeat is said as one, since the axis can then stay split."""
    size = x.type.shape[axis]
    repeats = len(places) // size
    if np.array_equal(places, np.arange(size * repeats) // max(repeats, 1)):
        return x if repeats == 1 else emit("repeat", x, repeats=repeats, axis=axis)
    return emit("take", x, emit.constant(places), axis=axis)


def mixed(emit: Emit, x: Node, axis: int, places: Array, weights: Array) -> Node:
    """Each result is a weighted sum of some places along the axis. Both tables are `[result, term]`."""
    terms = emit("take", x, emit.constant(places), axis=axis)
    factors = weights.astype(x.type.dtype).reshape(*weights.shape, *(1,) * (x.type.rank - axis - 1))
    return emit("sum", emit("multiply", terms, emit.constant(factors)), axis=(axis + 1,), keepdims=False)
