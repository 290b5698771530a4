"""The loop nests of norms, scales and routers, where no single op does what a family needs."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from axiscope.ir.arithmetic import add, call, cast, const, divide, floor_divide, multiply, reduce, select, variable
from axiscope.ir.expression import Expr
from axiscope.ir.form import Form, spatial_loops
from axiscope.ir.types import TensorType
from axiscope.ops.registry import Result, Tensor


def nest(definition: Callable[..., Result]) -> Callable[..., Form]:
    """Written as an op is. The result takes the operands' types, and then the other arguments."""

    @lru_cache(maxsize=256)
    def form(*arguments: Any) -> Form:
        types = tuple(each for each in arguments if isinstance(each, TensorType))
        tensors = (Tensor(position, *type) for position, type in enumerate(types))
        return Form(types, *definition(*tensors, *arguments[len(types) :]))

    return form


def _own(x: Tensor) -> Expr:
    return x(*spatial_loops(x.shape))


def _sigmoid(x: Expr) -> Expr:
    return divide(1, add(1, call("exp", call("negative", x))))


def _normed(x: Tensor, epsilon: float) -> Expr:
    inner = variable("k", x.shape[-1])
    element = x(*spatial_loops(x.shape)[:-1], inner)
    spread = divide(reduce("add", [inner], multiply(element, element)), inner.extent)
    return multiply(_own(x), divide(1, call("sqrt", add(spread, epsilon))))


@nest
def plain_norm(x: Tensor, epsilon: float) -> Result:
    return x.shape, _normed(x, epsilon)


@nest
def offset_norm(x: Tensor, weight: Tensor, offset: float, epsilon: float) -> Result:
    """The offset is added inside the kernel, so that a 16-bit weight loses nothing."""
    return x.shape, multiply(_normed(x, epsilon), add(weight(spatial_loops(x.shape)[-1]), offset))


@nest
def scaled(x: Tensor, factor: float) -> Result:
    return x.shape, multiply(_own(x), factor)


@nest
def tempered(query: Tensor, positions: Tensor, growth: float, period: float) -> Result:
    """Queries grow with the logarithm of the whole periods that have passed."""
    position = cast(positions.broadcast(spatial_loops(query.shape)[:2]), "float32")
    periods = call("floor", divide(add(position, 1), period))
    factor = add(multiply(call("log", add(periods, 1)), growth), 1)
    return query.shape, cast(multiply(cast(_own(query), "float32"), factor), query.dtype)


@nest
def sigmoid_scores(logits: Tensor) -> Result:
    return logits.shape, _sigmoid(cast(_own(logits), "float32"))


@nest
def group_scores(scores: Tensor, groups: int) -> Result:
    """The sum of each group's two best scores, which is that of its best pair."""
    shape, size = (*scores.shape[:-1], groups), scores.shape[-1] // groups
    *token, group = spatial_loops(shape)
    first, second = variable("k0", size), variable("k1", size)
    pair = add(*(scores(*token, add(multiply(group, size), member)) for member in (first, second)))
    return shape, reduce(
        "maximum", [first, second], select(call("less", first, second), pair, const(-math.inf, "float32"))
    )


@nest
def within_groups(scores: Tensor, groups: Tensor) -> Result:
    *token, expert = spatial_loops(scores.shape)
    is_allowed = groups(*token, floor_divide(expert, scores.shape[-1] // groups.shape[-1]))
    return scores.shape, select(is_allowed, _own(scores), const(-math.inf, scores.dtype))


@nest
def route_weights(scores: Tensor, routes: Tensor, is_normalized: bool, factor: float, dtype: str) -> Result:
    """The scores of the chosen experts, and zero for the others."""
    *token, own = spatial_loops(scores.shape)
    other = variable("k", scores.shape[-1])
    weight, each = (select(routes(*token, at), scores(*token, at), const(0, scores.dtype)) for at in (own, other))
    if is_normalized:
        weight = divide(weight, add(reduce("add", [other], each), 1e-20))
    return scores.shape, cast(weight if factor == 1 else multiply(weight, factor), dtype)


@nest
def with_expert_bias(rows: Tensor, bias: Tensor) -> Result:
    expert, *_, feature = spatial_loops(rows.shape)
    return rows.shape, add(_own(rows), bias(expert, feature))


@nest
def clamped_gate(pairs: Tensor, limit: float, slope: float) -> Result:
    """Of each pair, the first is the gate."""
    shape = pairs.shape[:-1]
    gate, up = (call("minimum", pairs(*spatial_loops(shape), const(which)), limit) for which in (0, 1))
    return shape, multiply(add(call("maximum", up, -limit), 1), multiply(gate, _sigmoid(multiply(gate, slope))))


@nest
def times_part(x: Tensor, parts: Tensor, number: int) -> Result:
    *token, feature = spatial_loops(x.shape)
    return x.shape, multiply(_own(x), parts(*token, const(number), feature))
