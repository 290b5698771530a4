"""The functions that a CPU takes from the C library, as branch-free arithmetic for a GPU, which has no such library.

Each float32 result is within 1e-6 of the true value, relatively, over the whole range. The remainders are exact.
The one new primitive, `reinterpret`, takes the bits of a float as an integer of the same size, or the other way.
"""

import math
from collections.abc import Callable

import numpy as np

from axiscope.codegen.approximations import clamp, polynomial
from axiscope.ir.arithmetic import add, call, cast, const, divide, floor_divide, multiply, select, subtract
from axiscope.ir.expression import Apply, Expr

_OTHER_KIND = {"float32": "int32", "int32": "float32", "float64": "int64", "int64": "float64"}
# ln 2 in two pieces, the first short enough that its product with an exponent is exact.
_LN2 = float.fromhex("0x1.62e42feep-1"), float.fromhex("0x1.a39ef35793c76p-33")
_TURNS_PER_RADIAN = "28be60db9391054a7f09d5f47d4d377036d8a5664f10e4107"  # the hexadecimal places of 1 / 2π


def _reinterpret(x: Expr) -> Expr:
    return Apply(_OTHER_KIND[x.dtype], "reinterpret", (x,))


def _unless(value: Expr, *exceptions: tuple[Expr, Expr | float]) -> Expr:
    """`value`, but for the result of the last condition that holds."""
    for condition, result in exceptions:
        value = select(condition, result if isinstance(result, Expr) else const(result, value.dtype), value)
    return value


def _is_whole(x: Expr) -> Expr:
    return call("equal", call("floor", x), x)


def _log(x: Expr) -> Expr:
    """x = 2^n · m with m near 1, and log m = 2 artanh((m - 1) / (m + 1))."""
    limits = np.finfo(x.dtype)
    places, is_subnormal = int(limits.nmant), call("less", x, float(limits.smallest_normal))
    bits = _reinterpret(select(is_subnormal, multiply(x, 2.0**places), x))
    n = floor_divide(subtract(bits, _reinterpret(const(math.sqrt(0.5), x.dtype))), 1 << places)
    m = _reinterpret(subtract(bits, multiply(n, 1 << places)))
    s = divide(subtract(m, 1), add(m, 1))
    series = multiply(s, polynomial([2 / (2 * k + 1) for k in range(places // 5 + 1)], multiply(s, s)))
    exponent = subtract(cast(n, x.dtype), multiply(cast(is_subnormal, x.dtype), places))
    value = select(call("less", x, math.inf), call("multiply_add", exponent, math.log(2), series), x)
    return _unless(value, (call("equal", x, 0), -math.inf), (call("less", x, 0), math.nan))


def _exp(x: Expr) -> Expr:
    """For float64. The power of two comes in two halves, as one alone could be out of range."""
    x = clamp(x, -746, 710)
    n = call("round", multiply(x, 1 / math.log(2)))
    r = call("multiply_add", n, -_LN2[1], call("multiply_add", n, -_LN2[0], x))
    value, half = polynomial([1 / math.factorial(k) for k in range(14)], r), call("floor", multiply(n, 0.5))
    for part in (half, subtract(n, half)):
        value = multiply(value, _reinterpret(multiply(cast(add(part, 1023), "int64"), 1 << 52)))
    return value


def _power(x: Expr, y: Expr) -> Expr:
    size = call("abs", x)
    exponent = multiply(cast(y, "float64"), _log(cast(size, "float64")))
    value = _unless(cast(_exp(exponent), x.dtype), (call("or", call("equal", size, 1), call("equal", y, 0)), 1))
    is_odd = call("and", _is_whole(y), call("not", _is_whole(multiply(y, 0.5))))
    is_complex = call("and", call("and", call("less", x, 0), call("less", size, math.inf)), call("not", _is_whole(y)))
    flips = call("and", is_odd, call("less", _reinterpret(x), 0))
    return _unless(value, (flips, call("negative", value)), (is_complex, math.nan))


def _sine(phase: float) -> Callable[[Expr], Expr]:
    """The sine of an angle and `phase` turns. float32 times 28 bits is exact in float64, so whole turns drop out."""

    def function(x: Expr) -> Expr:
        turns: Expr = const(phase, "float64")
        for end in range(7, len(_TURNS_PER_RADIAN) + 1, 7):
            product = multiply(cast(x, "float64"), int(_TURNS_PER_RADIAN[end - 7 : end], 16) / 16**end)
            turns = add(turns, subtract(product, call("round", product)))
        halves = call("round", multiply(turns, 2))
        angle = cast(multiply(call("multiply_add", halves, -0.5, turns), 2 * math.pi), x.dtype)
        series = polynomial([(-1) ** k / math.factorial(2 * k + 1) for k in range(7)], multiply(angle, angle))
        return multiply(select(_is_whole(multiply(halves, 0.5)), angle, call("negative", angle)), series)

    return function


def _remainder(x: Expr, y: Expr) -> Expr:
    """Long division in float64, by digits of 24 bits, in which each step is exact."""
    rest, size = cast(call("abs", x), "float64"), cast(call("abs", y), "float64")
    for shift in range(264, -1, -24):
        divisor = multiply(size, 2.0**shift)
        rest = subtract(rest, multiply(call("floor", divide(rest, divisor)), divisor))
    value = _unless(cast(rest, x.dtype), (call("less", _reinterpret(x), 0), call("negative", cast(rest, x.dtype))))
    return _unless(value, (call("less", call("abs", x), call("abs", y)), x))


def _floor_mod(x: Expr, y: Expr) -> Expr:
    rest = _remainder(x, y)
    wraps = call("and", call("xor", call("less", rest, 0), call("less", y, 0)), call("not_equal", rest, 0))
    return select(wraps, add(rest, y), rest)


Functions = dict[str, Callable[..., Expr]]
_FLOAT32: Functions = {"log": _log, "power": _power, "sin": _sine(0), "cos": _sine(0.25)}
_FLOAT32 |= {"remainder": _remainder, "floor_mod": _floor_mod}
_FLOAT64: Functions = {"log": _log, "exp": _exp}
# By the type of the arguments. NVPTX has no instruction for any of them, or an inexact one.
ELEMENTARY = {"float32": _FLOAT32, "float64": _FLOAT64}
MISSING_IN_FLOAT64 = ("tanh", "erf", *sorted(ELEMENTARY["float32"].keys() - ELEMENTARY["float64"].keys()))
