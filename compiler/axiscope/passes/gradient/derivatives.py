"""The chain rule for one scalar function."""

import math
from collections.abc import Callable
from typing import NamedTuple

from axiscope.ir.arithmetic import call, cast, const, divide, multiply, select, subtract
from axiscope.ir.conditions import TRUE, negation
from axiscope.ir.expression import Apply, Const, Expr

STEPS = ("floor", "ceil", "round", "floor_divide")  # flat wherever they have a slope at all


class Flow(NamedTuple):
    """What reaches an argument where `guard` holds. Elsewhere it is zero, even if `adjoint` would be NaN."""

    argument: Expr
    adjoint: Expr
    guard: Expr = TRUE


def flows(part: Apply, adjoint: Expr, value: Callable[[Expr], Expr]) -> list[Flow]:
    """`value` gives an expression as the backward pass reads it."""
    match part:
        case Apply(function="add", arguments=(left, right)):
            return [Flow(left, adjoint), Flow(right, adjoint)]
        case Apply(function="subtract", arguments=(left, right)):
            return [Flow(left, adjoint), Flow(right, _negative(adjoint))]
        case Apply(function="multiply", arguments=(left, right)):
            return [Flow(left, multiply(adjoint, value(right))), Flow(right, multiply(adjoint, value(left)))]
        case Apply(
            function="divide",
            arguments=(
                Const(value=1),
                Apply(function="add", arguments=(Const(value=1), Apply(function="exp", arguments=(power,)))),
            ),
        ):  # step by step, a sigmoid would multiply zero by an exponential that has overflowed
            return [Flow(power, multiply(adjoint, multiply(value(part), subtract(value(part), 1))))]
        case Apply(function="divide", arguments=(left, right)):
            share = divide(adjoint, value(right))
            return [Flow(left, share), Flow(right, _negative(multiply(share, value(part))))]
        case Apply(function="remainder" | "floor_mod", arguments=(left, right)):
            times = call("round", divide(subtract(value(part), value(left)), value(right)))
            return [Flow(left, adjoint), Flow(right, multiply(adjoint, times))]
        case Apply(function="power", arguments=(base, exponent)):
            x, n = value(base), value(exponent)
            lower = const(n.value - 1, n.dtype) if isinstance(n, Const) else subtract(n, 1)
            return [
                Flow(base, multiply(adjoint, multiply(n, call("power", x, lower))), call("not_equal", n, 0)),
                Flow(exponent, multiply(adjoint, multiply(value(part), call("log", x))), call("less", 0, x)),
            ]
        case Apply(function="maximum" | "minimum", arguments=(left, right)):
            return [_extreme(part.function, *pair, adjoint, value) for pair in ((left, right), (right, left))]
        case Apply(function="select", arguments=(condition, chosen, otherwise)):
            return [Flow(chosen, adjoint, value(condition)), Flow(otherwise, adjoint, negation(value(condition)))]
        case Apply(function="cast", arguments=(inner,)):
            return [Flow(inner, cast(adjoint, inner.dtype))]
        case Apply(function="negative", arguments=(inner,)):
            return [Flow(inner, _negative(adjoint))]
    (inner,) = part.arguments
    return [Flow(inner, multiply(adjoint, _SLOPES[part.function](value(inner), value(part))))]


def _negative(x: Expr) -> Expr:
    return call("negative", x)


def _extreme(function: str, own: Expr, other: Expr, adjoint: Expr, value: Callable[[Expr], Expr]) -> Flow:
    """As in PyTorch, a tie is shared, except that a ReLU passes nothing at its corner."""
    low, high = (value(other), value(own)) if function == "maximum" else (value(own), value(other))
    if isinstance(other, Const):
        return Flow(own, adjoint, call("less", low, high))
    return Flow(own, select(call("equal", low, high), multiply(adjoint, 0.5), adjoint), call("less_equal", low, high))


# From the argument and the result.
_SLOPES: dict[str, Callable[[Expr, Expr], Expr]] = {
    "exp": lambda x, y: y,
    "log": lambda x, y: divide(1, x),
    "sqrt": lambda x, y: divide(0.5, y),
    "tanh": lambda x, y: subtract(1, multiply(y, y)),
    "erf": lambda x, y: multiply(call("exp", _negative(multiply(x, x))), 2 / math.sqrt(math.pi)),
    "sin": lambda x, y: call("cos", x),
    "cos": lambda x, y: _negative(call("sin", x)),
    "abs": lambda x, y: subtract(cast(call("less", 0, x), x.dtype), cast(call("less", x, 0), x.dtype)),
}
