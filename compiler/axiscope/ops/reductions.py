"""Ops that combine the elements along some axes."""

import math
from collections.abc import Callable

from axiscope.ir.arithmetic import call, cast, const, divide, reduce, select, variable
from axiscope.ir.expression import Expr, Var
from axiscope.ir.form import spatial_loops
from axiscope.ir.types import INTEGERS, Shape
from axiscope.ops.registry import Result, Tensor, define, expect, normalize_axes, normalize_axis, replaced


def reduce_loops(x: Tensor, axes: Shape, prefix: str = "k") -> dict[int, Var]:
    """A new loop for each of these axes of `x`."""
    return {axis: variable(f"{prefix}{axis}", x.shape[axis]) for axis in sorted(normalize_axes(axes, x.rank))}


def _reduced(x: Tensor, axis: Shape, keepdims: bool) -> tuple[Shape, list[Var], Expr]:
    """The result's shape, the loops to combine over, and the element of `x` at those loops."""
    inner = reduce_loops(x, axis)
    kept = [position for position in range(x.rank) if keepdims or position not in inner]
    shape = tuple(1 if position in inner else x.shape[position] for position in kept)
    loops = dict(zip(kept, spatial_loops(shape), strict=True)) | inner
    return shape, list(inner.values()), x(*(loops[position] for position in range(x.rank)))


def _reduction(combiner: str) -> Callable[..., Result]:
    def definition(x: Tensor, *, axis: Shape, keepdims: bool) -> Result:
        expect(x.dtype != "bool" or combiner in ("maximum", "minimum"), "it does not take bool elements")
        shape, loops, element = _reduced(x, axis, keepdims)
        return shape, reduce(combiner, loops, element)

    return definition


define("sum")(_reduction("add"))
define("prod")(_reduction("multiply"))
define("max")(_reduction("maximum"))
define("min")(_reduction("minimum"))


def mean_over(loops: list[Var], element: Expr) -> Expr:
    return divide(reduce("add", loops, element), math.prod(loop.extent for loop in loops))


@define("mean")
def mean(x: Tensor, *, axis: Shape, keepdims: bool) -> Result:
    expect(x.dtype != "bool", "it does not take bool elements")
    shape, loops, element = _reduced(x, axis, keepdims)
    # A narrow integer type may hold neither the sum nor the count.
    wide = "int64" if x.dtype in INTEGERS and x.dtype != "uint64" else x.dtype
    return shape, cast(mean_over(loops, cast(element, wide)), x.dtype)


@define("cumsum")
def cumsum(data: Tensor, *, axis: int, exclusive: bool) -> Result:
    expect(data.dtype != "bool", "it does not take bool elements")
    axis = normalize_axis(axis, data.rank)
    loops, earlier = spatial_loops(data.shape), variable("k", data.shape[axis])
    counted = call("less" if exclusive else "less_equal", earlier, loops[axis])
    element = select(counted, data(*replaced(loops, {axis: earlier})), const(0, data.dtype))
    return data.shape, reduce("add", [earlier], element)
