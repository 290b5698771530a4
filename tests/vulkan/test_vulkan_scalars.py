"""What WGSL lacks or leaves loose, over the whole range of each type."""

import math
import random

import numpy as np
import pytest

from axiscope.ir.arithmetic import COMPARISONS, call, cast, const, select
from axiscope.ir.expression import Load
from axiscope.ir.form import Form, spatial_loops
from axiscope.ir.types import DTYPES, INTEGERS, TensorType, integer_range
from axiscope.ops.reference.scalars import FUNCTIONS, convert
from vulkan.launching import compute, launch, offered

TINY = np.finfo("float32").tiny
ON_INTEGERS = ("add", "subtract", "multiply", "divide", "remainder", "floor_divide", "floor_mod", "maximum", "xor")


def any_floats(seed, count=50_001):
    """Of every size, with the special values, but no subnormals: a device may flush those."""
    x = np.random.default_rng(seed).integers(0, 2**32, count, "uint32").view("float32")
    x[:7] = np.roll([0, -0.0, 1, -1, np.inf, -np.inf, np.nan], seed)
    return np.where(np.abs(x) < TINY, np.copysign(np.float32(0), x), x)


def assert_close(actual, exact, rtol):
    np.testing.assert_allclose(actual, exact.astype("float32"), rtol, atol=2 * TINY)


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("op", ["log", "sin", "cos", "sqrt", "exp", "tanh", "erf"])
def test_functions_are_within_a_millionth(op):
    near = [np.linspace(-20, 20, 20_000), np.linspace(0.99, 1.01, 2000), np.arange(2000) * (math.pi / 2)]
    x = np.concatenate([any_floats(0), *near], dtype="float32")
    exact = np.vectorize(math.erf) if op == "erf" else getattr(np, op)
    assert_close(compute(op, x), exact(x.astype("float64")), 1e-6)


def test_powers_are_close_and_small_whole_ones_are_exact():
    generator, x = np.random.default_rng(0), any_floats(0)
    x = np.concatenate([x, generator.uniform(-2, 2, 50_000), 1 + np.geomspace(1e-7, 0.5, 9000)], dtype="float32")
    y = generator.uniform(-87, 89, x.size) / np.log(np.abs(x))  # the results cover the range of float32
    y = np.where(generator.random(x.size) < 0.3, np.round(y), y).astype("float32")
    x, y = np.concatenate([x, any_floats(1)]), np.concatenate([y, any_floats(2)])
    assert_close(compute("power", x, y), x.astype("float64") ** y.astype("float64"), 1e-6)
    x, y = np.array([[2, 2, 3, -3, 10, 7, 0.5], [100, -20, 15, 3, 7, 1, -60]], "float32")
    np.testing.assert_array_equal(compute("power", x, y), x.astype("float64") ** y)


def test_remainders_are_exact_and_division_covers_the_range():
    x, y = any_floats(1), any_floats(2)
    x[-1000:], y[-1000:] = np.arange(1000) - 500, np.float32([3, -7, 0.1, 49]).repeat(250)
    assert_close(compute("mod", x, y), np.fmod(x, y), 0)
    assert_close(compute("floor_mod", x, y), np.mod(x, y), 0)
    assert_close(compute("divide", x, y), x / y, 4e-7)
    assert_close(compute("floor_divide", x, y), x // y, 4e-7)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_16_bit_float_loads_and_ties_round_to_even(dtype):
    every = np.arange(2**16, dtype="uint16").view(DTYPES[dtype])
    wide = every.astype("float32")
    np.testing.assert_array_equal(compute("astype", every, dtype="float32"), wide)
    ties = ((wide[:-1].astype("float64") + wide[1:]) / 2).astype("float32")
    x = np.concatenate([wide, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), any_floats(0)])
    np.testing.assert_array_equal(compute("astype", x, dtype=dtype).astype("f"), x.astype(DTYPES[dtype]).astype("f"))


def evaluate(body, *arrays):
    types = tuple(TensorType(array.shape, array.dtype.name) for array in arrays)
    return launch(offered(Form(types, arrays[0].shape, body))["coalesced"], *arrays)


def test_a_driver_cannot_simplify_float_arithmetic():
    x = np.array([0.1, 3e-5, -7.7, np.inf, np.nan], "float32")
    value = Load("float32", 0, spatial_loops(x.shape))
    for body, expected in [
        (call("multiply", value, 0), x * 0),
        (call("subtract", value, value), x - x),
        (call("divide", value, value), x / x),
        (call("subtract", call("add", value, 1e4), 1e4), x + 1e4 - 1e4),
        (call("not", call("less", value, 1)), ~(x < 1)),
    ]:
        np.testing.assert_array_equal(evaluate(body, x), expected)


def random_integer(choose, dtype, depth, arrays):
    """An expression and its value. Most are int64 made from narrower types, which the emitter may hold in 32 bits."""
    low, high = integer_range(dtype)
    kind, size = (
        choose.choice(["call", "call", "cast", "select"] if depth else ["load", "load", "const"]),
        len(arrays[0]),
    )
    if kind == "const":
        number = choose.choice([0, 1, 7, high, low, max(low, -3), min(high, 2**31), min(high, 2**31 - 1)])
        return const(number, dtype), np.full(size, number, dtype)
    if kind in ("load", "cast"):
        source = choose.choice(INTEGERS)
        number = INTEGERS.index(source)
        loaded = Load(source, number, spatial_loops((size,))), arrays[number]
        inner, value = loaded if kind == "load" else random_integer(choose, source, depth - 1, arrays)
        return cast(inner, dtype), convert(value, dtype)
    (left, x), (right, y) = (random_integer(choose, dtype, depth - 1, arrays) for _ in range(2))
    function = choose.choice(COMPARISONS if kind == "select" else ON_INTEGERS)
    if kind == "select":
        return select(call(function, left, right), left, call("not", right)), np.where(FUNCTIONS[function](x, y), x, ~y)
    return call(function, left, right), FUNCTIONS[function](x, y)


def check_integers(seed):
    choose, generator = random.Random(seed), np.random.default_rng(seed)
    arrays = []
    for dtype in INTEGERS:
        low, high = integer_range(dtype)
        anything = generator.integers(low, high, 199, dtype, endpoint=True)
        arrays.append(np.where(generator.random(199) < 0.5, anything, generator.integers(-3, 9, 199).astype(dtype)))
        arrays[-1][generator.integers(0, 199, 20)] = np.array([low, high] * 10, dtype)
    body, expected = random_integer(choose, choose.choice(["int64"] * 8 + list(INTEGERS)), 3, arrays)
    np.testing.assert_array_equal(evaluate(body, *arrays), expected)


@pytest.mark.parametrize("seed", range(12))
def test_random_integer_arithmetic_is_exact(seed):
    check_integers(seed)
