"""The scalar functions of `ir.arithmetic`, over whole arrays."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from axiscope.errors import AxiscopeError
from axiscope.ir.arithmetic import BITWISE
from axiscope.ir.types import DTYPES, FLOATS, INTEGERS, Array, Shape, integer_range, working_dtype

_ERF_POINTS_PER_UNIT = 256
_ERF_LIMIT = 6  # from here on, erf is 1 in float64


def widened(x: Array) -> Array:
    return np.asarray(x, working_dtype(x.dtype.name))


def convert(x: Array, dtype: str) -> Array:
    """Convert as C does, except that floats saturate when they become integers, and NaN becomes zero."""
    if x.dtype.name in FLOATS and dtype in INTEGERS:
        low, high = integer_range(dtype)
        wide, beyond = x.astype(np.float64), float(high + 1)
        inside = np.clip(np.nan_to_num(wide), float(low), np.nextafter(beyond, 0)).astype(dtype)
        return np.where(wide >= beyond, np.array(high, dtype), inside)
    return np.asarray(x).astype(DTYPES[dtype], copy=False)


def checked(indices: Array, size: int, lowest: int = 0) -> Array:
    outside = (indices < lowest) | (indices >= size)
    if outside.any():
        raise AxiscopeError(f"The index {indices[outside].flat[0]} is out of range for an axis of size {size}.")
    return indices


def combine(combiner: str, x: Array, axis: Shape, keepdims: bool = False) -> Array:
    """Reduce `x` in its own type. Floats are summed in float64, so that long sums stay a fair yardstick."""
    is_float = x.dtype.kind == "f"
    if combiner in BITWISE:
        return np.asarray(getattr(np, f"bitwise_{combiner}").reduce(x, axis, keepdims=keepdims), x.dtype)
    if combiner in ("add", "multiply"):
        accumulator = np.float64 if is_float and combiner == "add" else x.dtype
        return np.asarray(getattr(np, combiner).reduce(x, axis, accumulator, keepdims=keepdims), x.dtype)
    low, high = (-math.inf, math.inf) if is_float else integer_range(x.dtype.name)
    initial = low if combiner == "maximum" else high
    return np.asarray(getattr(np, combiner).reduce(x, axis, keepdims=keepdims, initial=initial))


@cache
def _erf_series(dtype: str) -> Array:
    """Taylor coefficients of erf, highest power first, around each point of a grid."""
    grid = np.arange(_ERF_LIMIT * _ERF_POINTS_PER_UNIT + 1) / _ERF_POINTS_PER_UNIT
    slope = 2 / math.sqrt(math.pi) * np.exp(-grid * grid)
    series = [np.array([math.erf(point) for point in grid])]
    for order in range(5 if dtype == "float64" else 3):
        hermite = np.polynomial.Hermite.basis(order)(grid)
        series.append((-1) ** order * hermite * slope / math.factorial(order + 1))
    return np.array(series[::-1], dtype)


def _erf(x: Array) -> Array:
    """NumPy has no erf. This one is good to about a unit in the last place."""
    magnitude = np.minimum(np.abs(x), _ERF_LIMIT)
    nearest = np.rint(np.fmin(magnitude, _ERF_LIMIT) * _ERF_POINTS_PER_UNIT)  # fmin drops NaN
    offset, points = magnitude - nearest / _ERF_POINTS_PER_UNIT, nearest.astype(np.intp)
    total = np.zeros_like(x)
    for coefficients in _erf_series(x.dtype.name):
        total *= offset
        total += coefficients.take(points)
    return np.asarray(np.copysign(total, x))


def _divide(left: Array, right: Array) -> Array:
    return np.asarray(left / right if left.dtype.kind == "f" else (left - np.fmod(left, right)) // right)


def _power(base: Array, exponent: Array) -> Array:
    if base.dtype.kind != "i":
        return np.asarray(np.power(base, exponent))
    # A negative power of an integer is a fraction, which truncates to zero unless the base is 1 or -1.
    whole = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, whole)


FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in ("exp", "log", "sqrt", "tanh", "sin", "cos", "floor", "ceil")},
    **{name: getattr(np, name) for name in ("negative", "abs", "add", "subtract", "multiply", "floor_divide")},
    **{name: getattr(np, name) for name in ("maximum", "minimum", "less", "less_equal", "equal", "not_equal")},
    **{name: getattr(np, f"bitwise_{name}") for name in ("and", "or", "xor", "not")},
    "erf": _erf,
    "round": np.rint,
    "divide": _divide,
    "remainder": np.fmod,
    "floor_mod": np.mod,
    "power": _power,
    "select": np.where,
}
