"""The inverse and the hyperbolic functions, in terms of the scalar functions that every target has.

Near zero each keeps its relative precision, which the textbook formulas lose.
"""

import math
from collections.abc import Callable

from axiscope.ir.arithmetic import add, call, const, divide, multiply, select, subtract
from axiscope.ir.expression import Expr


def _negative(x: Expr) -> Expr:
    return call("negative", x)


def _hypotenuse(x: Expr) -> Expr:
    return call("sqrt", add(1, multiply(x, x)))


def _odd_series(x: Expr, sign: int) -> Expr:
    """x + sign × x³/3 + x⁵/5 + …, for an `x` of at most 0.2."""
    square, terms = multiply(x, x), 12 if x.dtype == "float64" else 5
    total: Expr = const(sign ** (terms - 1) / (2 * terms - 1), x.dtype)
    for term in reversed(range(terms - 1)):
        total = add(multiply(total, square), sign**term / (2 * term + 1))
    return multiply(total, x)


def _odd(function: Callable[[Expr], Expr], x: Expr) -> Expr:
    """From its positive side. Unlike `abs`, this gives the right slope at 0."""
    sign = select(call("less", x, 0), const(-1, x.dtype), const(1, x.dtype))
    return multiply(sign, function(multiply(sign, x)))


def _halved_angle(tangent: Expr) -> Expr:
    return divide(tangent, add(1, _hypotenuse(tangent)))


def atan(x: Expr) -> Expr:
    bounded = call("minimum", call("maximum", x, -1e18), 1e18)  # its square is finite, and its angle the same
    return multiply(_odd_series(_halved_angle(_halved_angle(_halved_angle(bounded))), -1), 8)


def atan2(y: Expr, x: Expr) -> Expr:
    zero, turn = const(0, x.dtype), const(math.pi, x.dtype)
    is_steep = call("less", call("abs", x), call("abs", y))
    is_below, is_behind = (call("less", add(each, divide(1, each)), 0) for each in (y, x))  # -0.0 too
    ratio = divide(select(is_steep, x, y), select(is_steep, y, select(call("equal", x, 0), const(1, x.dtype), x)))
    angle, half_turn = atan(ratio), select(is_below, _negative(turn), turn)
    return select(is_steep, subtract(multiply(half_turn, 0.5), angle), add(angle, select(is_behind, half_turn, zero)))


def asin(x: Expr) -> Expr:
    return multiply(atan(divide(x, add(1, call("sqrt", multiply(subtract(1, x), add(1, x)))))), 2)


def acos(x: Expr) -> Expr:
    return multiply(atan(call("sqrt", divide(subtract(1, x), add(1, x)))), 2)


def log1p(x: Expr) -> Expr:
    near = multiply(_odd_series(divide(x, add(2, x)), 1), 2)
    return select(call("less", call("abs", x), 0.25), near, call("log", add(1, x)))


def expm1(x: Expr) -> Expr:
    half = call("tanh", multiply(x, 0.5))
    near = divide(multiply(half, 2), subtract(1, half))
    return select(call("less", call("abs", x), 0.5), near, subtract(call("exp", x), 1))


def cosh(x: Expr) -> Expr:
    return multiply(add(call("exp", x), call("exp", _negative(x))), 0.5)


def sinh(x: Expr) -> Expr:
    return multiply(call("tanh", x), cosh(x))


def asinh(x: Expr) -> Expr:
    def positive(x: Expr) -> Expr:
        near = log1p(add(x, multiply(x, _halved_angle(x))))
        return select(call("less", x, 1e9), near, add(call("log", x), math.log(2)))

    return _odd(positive, x)


def acosh(x: Expr) -> Expr:
    return log1p(add(subtract(x, 1), multiply(call("sqrt", subtract(x, 1)), call("sqrt", add(x, 1)))))


def atanh(x: Expr) -> Expr:
    return multiply(subtract(log1p(x), log1p(_negative(x))), 0.5)


def tan(x: Expr) -> Expr:
    return divide(call("sin", x), call("cos", x))


FUNCTIONS = (tan, asin, acos, atan, sinh, cosh, asinh, acosh, atanh, log1p, expm1)
