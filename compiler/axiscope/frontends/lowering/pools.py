"""The pools that the ops `nn.max_pool` and `nn.avg_pool` are not. All take `[batch, channel, *space]`."""

import math
from typing import Any

import numpy as np

from axiscope.frontends.lowering.emit import Emit
from axiscope.frontends.lowering.resizing import mixed
from axiscope.frontends.lowering.shapes import counting, expect_small_table, reshaped
from axiscope.ir.graph import Node
from axiscope.ir.types import Array, Shape
from axiscope.ops.registry import expect


def adaptive_avg_pool(emit: Emit, x: Node, sizes: Shape) -> Node:
    if window := _even_window(x, sizes):
        return emit("nn.avg_pool", x, **window, count_include_pad=False)
    result = emit.widened(x)
    for axis, count in enumerate(sizes, 2):
        places, is_own = _bins(x.type.shape[axis], count)
        result = mixed(emit, result, axis, places, is_own / is_own.sum(1, keepdims=True))
    return emit.cast(result, x.type.dtype)


def adaptive_max_pool(emit: Emit, x: Node, sizes: Shape) -> Node:
    if window := _even_window(x, sizes):
        return emit("nn.max_pool", x, **window)
    for axis, count in enumerate(sizes, 2):
        terms = emit("take", x, emit.constant(_bins(x.type.shape[axis], count)[0]), axis=axis)
        x = emit("max", terms, axis=(axis + 1,), keepdims=False)
    return x


def _even_window(x: Node, sizes: Shape) -> dict[str, Any] | None:
    space = x.type.shape[2:]
    expect(space and len(sizes) == len(space) and min(*sizes, *space) > 0, "it needs a positive size for each axis")
    if any(map(int.__mod__, space, sizes)):
        return None
    window, ones = tuple(map(int.__floordiv__, space, sizes)), (1,) * len(space)
    return {"pool_size": window, "strides": window, "padding": (0, 0) * len(ones), "dilation": ones, "ceil_mode": False}


def _bins(size: int, count: int) -> tuple[Array, Array]:
    """The places of each bin, where a short one repeats its last, and which of them are no repeats."""
    expect_small_table(size + 2 * count)
    starts, ends = np.arange(count) * size // count, -(-np.arange(1, count + 1) * size // count)
    places = starts[:, None] + np.arange((ends - starts).max())
    return np.minimum(places, ends[:, None] - 1), places < ends[:, None]


def max_pool_positions(
    emit: Emit, x: Node, pooled: Node, *, pool_size: Shape, strides: Shape, padding: Shape, dilation: Shape
) -> Node:
    """Where in its own channel, counted in row-major order, each element of a max pool's result was found first."""
    space, counts = x.type.shape[2:], pooled.type.shape[2:]
    seen, places = x, reshaped(emit, counting(emit, math.prod(space)), (1, 1, *space))
    for at in reversed(range(len(space))):
        expect_small_table(counts[at] * pool_size[at])
        taps = np.arange(counts[at])[:, None] * strides[at] + np.arange(pool_size[at]) * dilation[at] - padding[at]
        is_inside = (taps >= 0) & (taps < space[at])
        first = np.take_along_axis(taps, is_inside.argmax(1, keepdims=True), 1)  # stands in for the padding
        table = emit.constant(np.where(is_inside, taps, np.clip(first, 0, space[at] - 1)))
        seen, places = (emit("take", each, table, axis=2 + at) for each in (seen, places))
    largest = reshaped(emit, pooled, (*x.type.shape[:2], *(size for count in counts for size in (count, 1))))
    found = emit("logical_or", emit("equal", seen, largest), emit("not_equal", seen, seen))
    candidates = emit("where", found, places, math.prod(space) - 1)
    return emit("min", candidates, axis=tuple(range(3, seen.type.rank, 2)), keepdims=False)
