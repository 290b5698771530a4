"""exp, tanh and erf for float32, as branch-free arithmetic that vectorises on any target.

The coefficients are fits of relative error, lowest power first: least squares for exp, and minimax by Lawson's
iteration for the two rational functions. In float32 each result is within 1e-6 of the true value, relatively.
"""

import math
from collections.abc import Callable, Sequence

from axiscope.ir.arithmetic import call, const, divide, multiply, select, subtract
from axiscope.ir.expression import Expr

_EXP = (1.0, 1.0, 0.499999886, 0.166665184, 0.0416695289, 0.0083689238, 0.00137517629)
_TANH = (
    (1.0, 0.133810244, 0.00349558676, 2.06090617e-05, 1.33546361e-08),
    (1.0, 0.4671434, 0.0258769769, 0.000328563267, 7.77654726e-07),
)
_ERF = (
    (1.12837915, 0.189667935, 0.0526682319, 0.00373839455, 0.000285063435, 2.06646653e-06),
    (1.0, 0.501421612, 0.113819419, 0.0149143737, 0.00115738822, 3.8270016e-05),
)
# ln 2 in two pieces, the first short enough that its product with a whole number is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH


def polynomial(coefficients: Sequence[float], x: Expr) -> Expr:
    total: Expr = const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = call("multiply_add", total, x, coefficient)
    return total


def clamp(x: Expr, low: float, high: float) -> Expr:
    """NaN stays NaN."""
    x = select(call("less", x, low), const(low, x.dtype), x)
    return select(call("less", high, x), const(high, x.dtype), x)


def _exp(x: Expr) -> Expr:
    """e^x = 2^n · e^r with |r| ≤ ln 2 / 2. Results under 2e-38 become zero, since subnormals are slow."""
    x = clamp(x, -87.3, 89.0)
    n = call("round", multiply(x, 1 / math.log(2)))
    r = call("multiply_add", n, -_LN2_LOW, call("multiply_add", n, -_LN2_HIGH, x))
    # n reaches 128, and 2^128 is not a float32.
    return multiply(polynomial([2 * c for c in _EXP], r), call("power_of_two", subtract(n, 1)))


def _saturating(coefficients: tuple[Sequence[float], Sequence[float]], limit: float) -> Callable[[Expr], Expr]:
    """An odd function x·P(x²)/Q(x²) that is ±1 from `limit` on."""

    def function(x: Expr) -> Expr:
        numerator, denominator = (polynomial(part, multiply(x, x)) for part in coefficients)
        beyond = call("less", limit, call("abs", x))
        return clamp(select(beyond, x, divide(multiply(x, numerator), denominator)), -1, 1)

    return function


APPROXIMATIONS = {"exp": _exp, "tanh": _saturating(_TANH, 9.0), "erf": _saturating(_ERF, 3.9)}
