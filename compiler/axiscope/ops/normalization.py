"""Softmax and the norms. Each stays one node, with its reductions nested in its body."""

from collections.abc import Callable

from axiscope.ir.arithmetic import add, call, divide, multiply, reduce, subtract
from axiscope.ir.expression import Expr, Var
from axiscope.ir.form import spatial_loops
from axiscope.ir.types import Shape
from axiscope.ops.reductions import mean_over, reduce_loops
from axiscope.ops.registry import Result, Tensor, define, expect, expect_floats, normalize_axes, replaced


def _row(x: Tensor, axes: Shape, prefix: str) -> tuple[list[Var], Expr]:
    """New loops over `axes`, and the element of `x` that they visit in the result's own row."""
    inner = reduce_loops(x, axes, prefix)
    return list(inner.values()), x(*replaced(spatial_loops(x.shape), inner))


def _shifted_and_total(x: Tensor, axis: int) -> tuple[Expr, Expr]:
    expect_floats(x)
    largest = reduce("maximum", *_row(x, (axis,), "m"))
    loops, element = _row(x, (axis,), "k")
    total = reduce("add", loops, call("exp", subtract(element, largest)))
    return subtract(x(*spatial_loops(x.shape)), largest), total


@define("nn.softmax")
def softmax(data: Tensor, *, axis: int) -> Result:
    shifted, total = _shifted_and_total(data, axis)
    return data.shape, multiply(call("exp", shifted), divide(1, total))


@define("nn.log_softmax")
def log_softmax(data: Tensor, *, axis: int) -> Result:
    shifted, total = _shifted_and_total(data, axis)
    return data.shape, subtract(shifted, call("log", total))


def _scaled(x: Tensor, centred: Callable[[Expr], Expr], axes: Shape, epsilon: float) -> Expr:
    loops, element = _row(x, axes, "k")
    spread = mean_over(loops, multiply(centred(element), centred(element)))
    return multiply(centred(x(*spatial_loops(x.shape))), divide(1, call("sqrt", add(spread, epsilon))))


def _parameter(parameter: Tensor, x: Tensor, axes: Shape) -> Expr:
    loops = [spatial_loops(x.shape)[axis] for axis in normalize_axes(axes, x.rank)]
    wanted = tuple(loop.extent for loop in loops)
    expect(parameter.shape == wanted, f"a scale or shift must have the shape {list(wanted)}")
    return parameter(*loops)


@define("nn.layer_norm")
def layer_norm(data: Tensor, gamma: Tensor, beta: Tensor, *, axes: Shape, epsilon: float) -> Result:
    expect_floats(data, gamma, beta)
    mean = mean_over(*_row(data, axes, "m"))
    normal = _scaled(data, lambda element: subtract(element, mean), axes, epsilon)
    return data.shape, add(multiply(normal, _parameter(gamma, data, axes)), _parameter(beta, data, axes))


@define("nn.rms_norm")
def rms_norm(data: Tensor, weight: Tensor, *, axes: Shape, epsilon: float) -> Result:
    expect_floats(data, weight)
    return data.shape, multiply(_scaled(data, lambda element: element, axes, epsilon), _parameter(weight, data, axes))
