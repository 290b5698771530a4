"""Ops that only move elements."""

import itertools
import math

from axiscope.ir.arithmetic import affine, call, const, flatten, floor_divide, floor_mod, select, subtract, unflatten
from axiscope.ir.expression import Expr
from axiscope.ir.form import spatial_loops
from axiscope.ir.types import MAX_RANK, Shape
from axiscope.ops.registry import (
    Result,
    Tensor,
    broadcast_shapes,
    define,
    expect,
    expect_one_dtype,
    normalize_axes,
    normalize_axis,
    replaced,
)


@define("reshape")
def reshape(x: Tensor, *, shape: Shape) -> Result:
    """One size may be -1, and is then inferred."""
    expect(len(shape) <= MAX_RANK, f"a tensor has at most {MAX_RANK} axes")
    size, known = math.prod(x.shape), math.prod(extent for extent in shape if extent != -1)
    result = tuple(size // max(known, 1) if extent == -1 else extent for extent in shape)
    fits = shape.count(-1) <= (known > 0) and min(result, default=0) >= 0 and math.prod(result) == size
    expect(fits, f"{size} elements do not fill the shape {list(shape)}")
    return result, x(*unflatten(flatten(spatial_loops(result), result), x.shape))


@define("permute_dims")
def permute_dims(x: Tensor, *, axes: Shape) -> Result:
    expect(len(axes) == x.rank, f"`axes` must name each of the {x.rank} axes once")
    axes = normalize_axes(axes, x.rank)
    shape = tuple(x.shape[axis] for axis in axes)
    loops = spatial_loops(shape)
    return shape, x(*(loops[axes.index(axis)] for axis in range(x.rank)))


@define("broadcast_to")
def broadcast_to(x: Tensor, *, shape: Shape) -> Result:
    expect(broadcast_shapes(x.shape, shape) == shape, f"it does not broadcast to {list(shape)}")
    return shape, x.broadcast(spatial_loops(shape))


@define("strided_slice")
def strided_slice(x: Tensor, *, axes: Shape, begin: Shape, end: Shape, strides: Shape) -> Result:
    """Python's slicing: negative ends count from the back, and ends past the axis are clamped."""
    expect(len(axes) == len(begin) == len(end) == len(strides), "axes, begin, end and strides differ in length")
    expect(all(strides), "a stride is zero")
    ranges = [range(size) for size in x.shape]
    for axis, start, stop, step in zip(normalize_axes(axes, x.rank), begin, end, strides, strict=True):
        ranges[axis] = ranges[axis][start:stop:step]
    shape = tuple(map(len, ranges))
    loops = spatial_loops(shape)
    return shape, x(*(affine([(loop, kept.step)], kept.start) for loop, kept in zip(loops, ranges, strict=True)))


@define("concat")
def concat(*tensors: Tensor, axis: int) -> Result:
    expect(tensors, "it needs at least one tensor")
    expect_one_dtype(*tensors)
    first = tensors[0]
    axis = normalize_axis(axis, first.rank)
    others = {(tensor.rank, tensor.shape[:axis], tensor.shape[axis + 1 :]) for tensor in tensors}
    expect(len(others) == 1, f"the shapes must agree on every axis but {axis}")
    starts = [0, *itertools.accumulate(tensor.shape[axis] for tensor in tensors)]
    shape = (*first.shape[:axis], starts[-1], *first.shape[axis + 1 :])
    loops = spatial_loops(shape)
    pieces = [(start, tensor) for start, tensor in zip(starts, tensors, strict=False) if tensor.shape[axis]]

    def choose(low: int, high: int) -> Expr:
        if high - low == 1:
            start, tensor = pieces[low]
            return tensor(*replaced(loops, {axis: subtract(loops[axis], start)}))
        middle = (low + high) // 2
        return select(call("less", loops[axis], pieces[middle][0]), choose(low, middle), choose(middle, high))

    return shape, choose(0, len(pieces)) if pieces else const(0, first.dtype)


@define("repeat")
def repeat(data: Tensor, *, repeats: int, axis: int) -> Result:
    """Each element `repeats` times in a row, as grouped attention repeats its KV heads."""
    expect(repeats > 0, "`repeats` must be positive")
    axis = normalize_axis(axis, data.rank)
    shape = (*data.shape[:axis], data.shape[axis] * repeats, *data.shape[axis + 1 :])
    loops = spatial_loops(shape)
    return shape, data(*replaced(loops, {axis: floor_divide(loops[axis], repeats)}))


@define("tile")
def tile(data: Tensor, *, repeats: Shape) -> Result:
    expect(len(repeats) == data.rank and min(repeats, default=0) >= 0, "`repeats` needs a count for each axis")
    shape = tuple(size * count for size, count in zip(data.shape, repeats, strict=True))
    loops = zip(spatial_loops(shape), data.shape, strict=True)
    return shape, data(*(floor_mod(loop, max(size, 1)) for loop, size in loops))
