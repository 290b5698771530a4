"""Matmul, einsum, and the ops that slide a window: convolution and pooling.

The windowed ops take `[batch, channel, *space]` with any number of spatial axes.
`padding` lists the start of every spatial axis and then the end of every one.
"""

import math
from functools import reduce as fold

from axiscope.ir.arithmetic import (
    affine,
    cast,
    const,
    divide,
    floor_divide,
    identity_of,
    multiply,
    reduce,
    select,
    variable,
    within,
)
from axiscope.ir.expression import Expr, Var
from axiscope.ir.form import spatial_loops
from axiscope.ir.types import Shape
from axiscope.ops.registry import Result, Tensor, broadcast_shapes, define, expect, expect_floats, expect_one_dtype


@define("matmul")
def matmul(x1: Tensor, x2: Tensor) -> Result:
    """NumPy's matmul: batch axes broadcast, and a 1-D operand is a row or a column that is dropped again."""
    expect_one_dtype(x1, x2)
    expect(x1.rank and x2.rank and x1.dtype != "bool", "it needs numbers with at least one axis")
    depth, other = x1.shape[-1], x2.shape[-min(x2.rank, 2)]
    expect(depth == other, f"the summed axes have sizes {depth} and {other}")
    batch = broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
    shape = (*batch, *x1.shape[-2:-1], *(x2.shape[-1:] if x2.rank > 1 else ()))
    loops, inner = spatial_loops(shape), variable("k", depth)
    left = x1.broadcast([*loops[: len(batch) + 1], inner])
    right = x2.broadcast([*loops[: len(batch)], inner, loops[-1]]) if x2.rank > 1 else x2(inner)
    return shape, reduce("add", [inner], multiply(left, right))


@define("einsum")
def einsum(*operands: Tensor, subscripts: str) -> Result:
    """`subscripts` has a letter for every axis, as in "ij,jk->ik". An axis of size 1 broadcasts."""
    expect_one_dtype(*operands)
    given, _, output = subscripts.partition("->")
    terms = given.split(",")
    expect(list(map(len, terms)) == [x.rank for x in operands], f"they do not fit `{subscripts}`")
    expect(operands[0].dtype != "bool", "it does not take bool elements")
    sizes: dict[str, int] = {}
    for term, x in zip(terms, operands, strict=True):
        expect(len({*zip(term, x.shape, strict=True)}) == len({*term}), "the axes of a diagonal differ in size")
        for label, size in zip(term, x.shape, strict=True):
            known = sizes.setdefault(label, size)
            expect(1 in (known, size) or known == size, f"the axes called `{label}` have sizes {known} and {size}")
            sizes[label] = size if known == 1 else known
    expect(len({*output}) == len(output) and {*output} <= {*sizes}, f"the result cannot have the axes `{output}`")
    shape = tuple(sizes[label] for label in output)
    summed = {label: variable(f"k{at}", sizes[label]) for at, label in enumerate(sizes) if label not in output}
    loops = dict(zip(output, spatial_loops(shape), strict=True)) | summed
    factors = (x.broadcast([loops[label] for label in term]) for term, x in zip(terms, operands, strict=True))
    return shape, reduce("add", list(summed.values()), fold(multiply, factors))


def _window(
    data: Tensor, channels: int, size: Shape, strides: Shape, padding: Shape, dilation: Shape, ceil_mode: bool = False
) -> tuple[Shape, list[Var], list[Expr]]:
    """The result's shape, the loops over the window, and the positions in `data` that they visit."""
    rank = data.rank - 2
    expect(rank > 0 and rank == len(size) == len(strides) == len(dilation), "the window has the wrong rank")
    expect(len(padding) == 2 * rank and min(padding) >= 0, "`padding` needs a start and an end for each axis")
    expect(min(*size, *strides, *dilation) > 0, "window sizes, strides and dilations must be positive")
    counts = []
    for axis, extent in enumerate(data.shape[2:]):
        room = extent + padding[axis] + padding[rank + axis] - (size[axis] - 1) * dilation[axis] - 1
        expect(room >= 0, "the window is larger than the padded data")
        count = room // strides[axis] + 1
        # One more window may hang over the end, as long as it starts before the end padding.
        overhangs = ceil_mode and room % strides[axis] > 0 and count * strides[axis] < extent + padding[axis]
        counts.append(count + overhangs)
    shape = (data.shape[0], channels, *counts)
    taps = [variable(f"k{axis}", extent) for axis, extent in enumerate(size)]
    steps = zip(spatial_loops(shape)[2:], strides, taps, dilation, padding, strict=False)
    return shape, taps, [affine([(loop, stride), (tap, gap)], -start) for loop, stride, tap, gap, start in steps]


@define("nn.conv")
def conv(data: Tensor, weight: Tensor, *, strides: Shape, padding: Shape, dilation: Shape, groups: int) -> Result:
    expect_one_dtype(data, weight)
    expect(data.dtype != "bool", "it does not take bool elements")
    expect(data.rank == weight.rank > 2, "data and weight need the same rank, 3 or more")
    filters, depth = weight.shape[:2]
    fits = groups > 0 and filters > 0 and filters % groups == 0 and depth * groups == data.shape[1]
    expect(fits, f"the channels do not divide into {groups} groups")
    shape, taps, positions = _window(data, filters, weight.shape[2:], strides, padding, dilation)
    batch, output = spatial_loops(shape)[:2]
    inner = variable("c", depth)
    channel = affine([(floor_divide(output, filters // groups), depth), (inner, 1)])
    product = multiply(data(batch, channel, *positions), weight(output, inner, *taps))
    return shape, reduce("add", [inner, *taps], product)


@define("nn.max_pool")
def max_pool(
    data: Tensor, *, pool_size: Shape, strides: Shape, padding: Shape, dilation: Shape, ceil_mode: bool
) -> Result:
    expect(data.rank > 2, "it needs a batch, a channel and a spatial axis")
    shape, taps, positions = _window(data, data.shape[1], pool_size, strides, padding, dilation, ceil_mode)
    element = data(*spatial_loops(shape)[:2], *positions)
    inside = select(within(positions, data.shape[2:]), element, identity_of("maximum", data.dtype))
    return shape, reduce("maximum", taps, inside)


@define("nn.avg_pool")
def avg_pool(
    data: Tensor,
    *,
    pool_size: Shape,
    strides: Shape,
    padding: Shape,
    dilation: Shape,
    ceil_mode: bool,
    count_include_pad: bool,
) -> Result:
    expect_floats(data)
    expect(data.rank > 2, "it needs a batch, a channel and a spatial axis")
    shape, taps, positions = _window(data, data.shape[1], pool_size, strides, padding, dilation, ceil_mode)
    total = reduce("add", taps, data(*spatial_loops(shape)[:2], *positions))
    space = data.shape[2:]
    if count_include_pad:
        positions = [affine([(position, 1)], start) for position, start in zip(positions, padding, strict=False)]
        space = tuple(size + padding[axis] + padding[len(space) + axis] for axis, size in enumerate(space))
    counted = within(positions, space)
    if counted is const(True, "bool"):
        return shape, divide(total, math.prod(pool_size))
    return shape, divide(total, reduce("add", taps, cast(counted, data.dtype)))
