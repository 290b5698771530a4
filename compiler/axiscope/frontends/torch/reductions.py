"""Converters for the ATen ops that combine or order the elements along some axes."""

import math

from axiscope.frontends.lowering import ordering
from axiscope.frontends.lowering.norms import log_sum_exp
from axiscope.frontends.lowering.running import running_product
from axiscope.frontends.lowering.shapes import picked, reshaped
from axiscope.frontends.torch.calls import Axes, Call, axes_of, axis_of, converts
from axiscope.ir.graph import Node

_REDUCTIONS = {"sum": "sum", "mean": "mean", "prod": "prod", "amax": "max", "amin": "min", "max": "max", "min": "min"}


@converts("sum", "mean", "prod", "amax", "amin", "max.default", "min.default")
def _reduce(call: Call, x: Node, dim: Axes = None, keepdim: bool = False) -> Node:
    return call(_REDUCTIONS[call.op], call.typed(x), axis=axes_of(x, dim), keepdims=keepdim)


@converts("aminmax")
def _both_extremes(call: Call, x: Node, dim: Axes = None, keepdim: bool = False) -> list[Node]:
    return [call(op, x, axis=axes_of(x, dim), keepdims=keepdim) for op in ("min", "max")]


@converts("any", "all")
def _any_or_all(call: Call, x: Node, dim: Axes = None, keepdim: bool = False) -> Node:
    axes = () if dim == [] else axes_of(x, dim)
    if call.op == "any" and x.op == "logical_not" and (test := x.operands[0]).op == "equal":
        scores, least = test.operands
        if least.role == "constant" and not least.type.rank and least.attributes["value"].item() == -math.inf:
            # So a decomposed attention asks whether a row sees a key. Said by its maximum, it is recognised again.
            return call("logical_not", call("equal", call("max", scores, axis=axes, keepdims=keepdim), least))
    return call("max" if call.op == "any" else "min", call.cast(x, "bool"), axis=axes, keepdims=keepdim)


@converts("count_nonzero")
def _count(call: Call, x: Node, dim: Axes = None) -> Node:
    return call("sum", call.typed(call.cast(x, "bool")), axis=axes_of(x, dim), keepdims=False)


@converts("logsumexp")
def _log_sum_exp(call: Call, x: Node, dim: Axes, keepdim: bool = False) -> Node:
    return log_sum_exp(call, call.typed(x), axes_of(x, dim), keepdim)


@converts("var", "std", "var_mean", "std_mean")
def _spread(
    call: Call, x: Node, dim: Axes = None, unbiased: bool = True, keepdim: bool = False, correction: float | None = None
) -> list[Node]:
    axes, x = axes_of(x, dim), call.widened(x)
    mean, count = call("mean", x, axis=axes, keepdims=True), math.prod(x.type.shape[axis] for axis in axes)
    squares = call("sum", call("square", call("subtract", x, mean)), axis=axes, keepdims=keepdim)
    variance = call("divide", squares, max(count - (unbiased if correction is None else correction), 0))
    return [root(call, variance, 2) if call.op.startswith("std") else variance, reshaped(call, mean, call.shape)]


def root(call: Call, x: Node, degree: float) -> Node:
    """As in PyTorch's norms, the slope at zero is zero and not infinite."""
    is_zero = call("equal", x, 0)
    positive = call("where", is_zero, 1, x)
    return call("where", is_zero, 0, call("sqrt", positive) if degree == 2 else call("power", positive, 1 / degree))


@converts("linalg_vector_norm")
def vector_norm(call: Call, x: Node, ord: float = 2, dim: Axes = None, keepdim: bool = False) -> Node:
    x, over = call.widened(call.typed(x)), {"axis": axes_of(x, dim), "keepdims": keepdim}
    if ord == 2:
        return root(call, call("sum", call("square", x), **over), 2)
    if math.isinf(ord):
        return call("max" if ord > 0 else "min", call("abs", x), **over)
    if ord in (0, 1):
        return call("sum", call("abs", x) if ord else call.cast(call.cast(x, "bool"), x.type.dtype), **over)
    return root(call, call("sum", call("power", call("abs", x), ord), **over), ord)


@converts("norm")
def _norm(call: Call, x: Node, p: float | None = 2, dim: Axes = None, keepdim: bool = False) -> Node:
    return vector_norm(call, x, 2 if p is None else p, dim, keepdim)


@converts("cumsum", "cumprod")
def _running(call: Call, x: Node, dim: int) -> Node:
    x = call.typed(x)
    if not x.type.rank:
        return x
    return (
        call("cumsum", x, axis=dim, exclusive=False)
        if call.op == "cumsum"
        else running_product(call, call.widened(x), dim)
    )


@converts("softmax", "_softmax", "log_softmax", "_log_softmax")
def _softmax(call: Call, x: Node, dim: int) -> Node:
    return call(f"nn.{call.op.removeprefix('_')}", call.typed(x), axis=dim)


@converts("_safe_softmax")
def _softmax_or_zeros(call: Call, x: Node, dim: int) -> Node:
    x = call.typed(x)
    is_empty = call("equal", call("max", x, axis=(axis_of(x, dim),), keepdims=True), -math.inf)
    return call("where", is_empty, 0, call("nn.softmax", x, axis=dim))


@converts("max.dim", "min.dim")
def _extreme_and_position(call: Call, x: Node, dim: int, keepdim: bool = False) -> list[Node]:
    """Of equal elements, only the first gets a gradient."""
    position = ordering.position_of_extreme(call, x, dim, largest=call.op == "max", keepdims=True)
    return [reshaped(call, each, call.shape) for each in (call("gather_elements", x, position, axis=dim), position)]


@converts("argmax", "argmin")
def _position(call: Call, x: Node, dim: int | None = None, keepdim: bool = False) -> Node:
    x = reshaped(call, x, (x.type.size,)) if dim is None else x
    return reshaped(call, ordering.position_of_extreme(call, x, dim or 0, largest=call.op == "argmax"), call.shape)


@converts("topk")
def _top(call: Call, x: Node, k: int, dim: int = -1, largest: bool = True) -> tuple[Node, Node]:
    return ordering.top_k(call, x, k, dim, largest=largest)


@converts("kthvalue")
def _kth_least(call: Call, x: Node, k: int, dim: int = -1, keepdim: bool = False) -> list[Node]:
    return [
        reshaped(call, picked(call, each, axis_of(x, dim), k - 1), call.shape) for each in _top(call, x, k, dim, False)
    ]


@converts("sort", "argsort")
def _sort(call: Call, x: Node, dim: int = -1, descending: bool = False) -> tuple[Node, ...]:
    return ordering.sort(call, x, dim, descending=descending)[call.op == "argsort" :]
