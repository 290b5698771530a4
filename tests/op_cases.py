"""Small cases for every op, shared by the tests of the references and of compiled kernels."""

import zlib
from collections import Counter
from typing import NamedTuple

import numpy as np

from axiscope.ir.types import DTYPES, PROGRAM_DTYPES, TensorType, integer_range

FLOATS = ("float16", "bfloat16", "float32", "float64")
INF, NAN = np.inf, np.nan
TOLERANCES = {"float16": 2e-3, "bfloat16": 1.6e-2, "float32": 1e-5, "float64": 1e-12}


class Case(NamedTuple):
    id: str
    op: str
    arrays: tuple
    attributes: dict

    @property
    def types(self):
        return tuple(TensorType(array.shape, array.dtype.name) for array in self.arrays)


def assert_matches(actual, expected):
    """The same type and the same elements, up to rounding where they are floats."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.name in FLOATS:
        tolerance = TOLERANCES[expected.dtype.name]
        np.testing.assert_allclose(actual.astype("float64"), expected.astype("float64"), tolerance, tolerance)
    else:
        np.testing.assert_array_equal(actual, expected)


CASES = []
_counts = Counter()
_random = np.random.default_rng(0)


def case(op, /, *arrays, **attributes):
    global _random
    operands = "-".join(f"{array.dtype.name}[{'x'.join(map(str, array.shape))}]" for array in arrays[:3])
    CASES.append(Case(f"{op}-{_counts[op]}-{operands}".rstrip("-"), op, arrays, attributes))
    _counts[op] += 1
    _random = np.random.default_rng(zlib.crc32(CASES[-1].id.encode()))  # a new case disturbs only its successor


def values(elements, dtype="float32"):
    return np.array(elements, DTYPES[dtype])


def sample(shape, dtype="float32", low=-3, high=3):
    if dtype in FLOATS:
        return np.asarray(_random.uniform(low, high, shape)).astype(DTYPES[dtype])
    least, most = integer_range(dtype)
    return np.asarray(_random.integers(max(low, least), min(high, most), shape, endpoint=True)).astype(dtype)


def extremes(dtype):
    low, high = integer_range(dtype)
    return values([low, high, 0, 1, 7, high - 1, max(low, -1), max(low, -7)], dtype)


def all_pairs(op, elements):
    case(op, elements.reshape(-1, 1), elements)


SPECIAL = values([0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 1e-20, 20, -20, 100, -100, INF, -INF, NAN])
SOME_INTEGERS = ("int8", "uint8", "int32", "int64", "uint64")

# Elementwise

for op in (
    *("exp", "log", "sqrt", "rsqrt", "tanh", "erf", "sin", "cos", "floor", "ceil", "round", "isnan", "sigmoid"),
    *("nn.silu", "nn.gelu", "nn.gelu_tanh", "nn.softplus", "nn.relu", "negative", "abs", "sign", "square"),
):
    for dtype in FLOATS:
        case(op, sample((3, 19), dtype, low=0.1 if op in ("log", "sqrt", "rsqrt") else -3))
    case(op, SPECIAL)
for op in ("nn.relu", "negative", "abs", "sign", "square", "bitwise_not", "logical_not"):
    for dtype in ("int8", "uint16", "int64"):
        case(op, extremes(dtype))
for op in ("bitwise_not", "logical_not", "annotate_sharding"):
    case(op, sample((3, 11), "bool"))
case("logical_not", SPECIAL)
case("annotate_sharding", sample((5, 3)))
case("grad.no_grad", sample((5, 3)))
case("exp", sample(()))
case("exp", sample((3, 0)))

for op in ("add", "subtract", "multiply", "divide", "maximum", "minimum"):
    case(op, sample((2, 1, 19)), sample((3, 1)))
    for dtype in ("float16", "bfloat16", "float64"):
        case(op, sample((3, 11), dtype), sample((11,), dtype))
    all_pairs(op, values([0, 1, -2.5, INF, -INF, NAN]))
    for dtype in SOME_INTEGERS:
        all_pairs(op, extremes(dtype))
case("add", sample(()), sample(()))
case("add", sample((0, 5)), sample((1, 5)))
case("multiply", sample(()), sample((7, 5)))
for op in ("floor_divide", "floor_mod", "mod"):
    for dtype in SOME_INTEGERS:
        all_pairs(op, extremes(dtype))
    for dtype in FLOATS:
        all_pairs(op, values([-7.5, -4, -0.25, 0.5, 2, 3, 9.25], dtype))
for dtype in FLOATS:
    case("power", sample((3, 11), dtype, low=0.1), sample((11,), dtype))
all_pairs("power", values([0, 1, -1, 2, -2, 3, 0.5, -0.5, INF, -INF, NAN]))
all_pairs("power", values([0, 1, -1, 2, -2, 3, -3, 11], "int32"))
all_pairs("power", values([0, 1, 2, 3, 9], "uint8"))
for op in ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal"):
    all_pairs(op, values([0, -0.0, 1, -2.5, INF, -INF, NAN]))
    all_pairs(op, values([0, 1, -2.5, NAN], "bfloat16"))
    for dtype in ("int8", "uint8", "int64", "uint64"):
        all_pairs(op, extremes(dtype))
    all_pairs(op, values([False, True], "bool"))
for name in ("and", "or", "xor"):
    for op in (f"logical_{name}", f"bitwise_{name}"):
        all_pairs(op, values([False, True], "bool"))
        all_pairs(op, extremes("int16"))
    all_pairs(f"logical_{name}", values([0, -0.0, 0.5, NAN]))
for op in ("maximum", "minimum"):
    all_pairs(op, values([False, True], "bool"))

for dtype in PROGRAM_DTYPES:
    case(
        "astype", values([0, 0.9, -0.9, 1.5, -1.5, 127.5, 200, -200, 2049, 7e4, 3e9, 1e30, INF, -INF, NAN]), dtype=dtype
    )
    case("astype", extremes("int64"), dtype=dtype)
    case("astype", sample((11,), dtype, low=-100, high=100), dtype="float32")
for source, dtype in [("uint64", "float64"), ("uint8", "int32"), ("int8", "uint32"), ("uint32", "int64")]:
    case("astype", extremes(source), dtype=dtype)
for source, dtype in [("bfloat16", "float16"), ("float16", "bfloat16"), ("bfloat16", "int8"), ("bool", "int64")]:
    case("astype", sample((19,), source), dtype=dtype)
for dtype in ("float32", "float16", "int64", "bool"):
    case("where", sample((3, 1, 11), "bool"), sample((5, 11), dtype), sample((), dtype))
case("where", sample(SPECIAL.shape, "bool"), SPECIAL, SPECIAL[::-1].copy())

for op, low, high in [
    *[("tan", -1.5, 1.5), ("asin", -1, 1), ("acos", -1, 1), ("atanh", -1, 1), ("acosh", 1, 3), ("log1p", -1, 3)],
    *((op, -3, 3) for op in ("atan", "sinh", "cosh", "asinh", "expm1")),
]:
    for dtype in ("float16", "float32", "float64"):
        case(op, sample((3, 19), dtype, 0.98 * low + 0.02 * high, 0.98 * high + 0.02 * low))
    case(op, SPECIAL)
case("atan2", sample((3, 11)), sample((11,)))
case("atan2", sample((3, 11), "float64"), sample((11,), "float64"))
case("atan2", values([[0], [-0.0], [1], [-2.5], [NAN]]), values([0, -0.0, 1, -2.5, INF, -INF, NAN]))

# Reductions and norms

for op in ("sum", "prod", "max", "min", "mean"):
    for axis, keepdims in [((0,), False), ((-1,), True), ((2, 0), False), ((0, 2), True), ((), False)]:
        case(op, sample((3, 5, 7), low=-1.5, high=1.5), axis=axis, keepdims=keepdims)
    for dtype in ("float16", "bfloat16", "float64", "int32", "uint8"):
        case(op, sample((3, 5), dtype), axis=(1,), keepdims=False)
    case(op, sample((2, 19), low=0.5, high=1.5), axis=(0, 1), keepdims=False)
    case(op, values([[1, NAN, 2], [1, INF, 2], [-INF, INF, 1], [-INF, -INF, -INF]]), axis=(1,), keepdims=False)
    case(op, sample((3, 0)), axis=(1,), keepdims=True)
    case(op, sample((3, 0), "int32"), axis=(1,), keepdims=False)
    case(op, sample((0, 3)), axis=(1,), keepdims=False)
case("mean", sample((2, 257), "uint8", 100, 255), axis=(1,), keepdims=False)  # neither sum nor count fits
case("mean", values([[100, 101], [-100, -101]], "int8"), axis=(1,), keepdims=False)
for op in ("max", "min"):
    case(op, sample((9, 2), "bool"), axis=(1,), keepdims=False)
for op in ("sum", "mean"):  # wrong unless the sum is kept in float32
    case(op, np.ones(2500, "float16"), axis=(0,), keepdims=False)
    case(op, np.ones(1001, DTYPES["bfloat16"]), axis=(0,), keepdims=False)
for dtype, axis, exclusive in [("float32", 0, False), ("float32", -1, True), ("int64", 1, False), ("float16", 1, True)]:
    case("cumsum", sample((3, 11), dtype), axis=axis, exclusive=exclusive)
case("cumsum", values([1, 2, INF, NAN, 3]), axis=0, exclusive=True)
case("cumsum", sample((0, 3)), axis=0, exclusive=False)

for op in ("nn.softmax", "nn.log_softmax"):
    for axis in (0, 1, -1):
        case(op, sample((3, 5, 19)), axis=axis)
    for dtype in ("float16", "bfloat16", "float64"):
        case(op, sample((3, 11), dtype), axis=-1)
    case(op, values([[1000, 1001, 999], [0, -INF, 1], [-INF, -INF, -INF], [0, NAN, 1], [-3e38, 0, 1]]), axis=1)
    case(op, sample((3, 0)), axis=1)
    case(op, sample((3, 1)), axis=1)
for op, parameters in [("nn.layer_norm", 2), ("nn.rms_norm", 1)]:
    for dtype, axes in [*((dtype, (-1,)) for dtype in FLOATS), *(("float32", axes) for axes in [(1, 2), (0,), (2, 0)])]:
        data = sample((3, 5, 19), dtype)
        shape = tuple(data.shape[axis] for axis in axes)
        case(op, data, *(sample(shape, dtype) for _ in range(parameters)), axes=axes, epsilon=1e-5)
    case(op, np.zeros((2, 4), "float32"), *(sample((4,)) for _ in range(parameters)), axes=(1,), epsilon=1e-12)
    case(op, sample((0, 4)), *(sample((4,)) for _ in range(parameters)), axes=(1,), epsilon=0.5)

# Contractions

for left, right in [
    *[((7, 13), (13, 19)), ((5,), (5,)), ((5,), (5, 3)), ((3, 5), (5,)), ((2, 3, 5), (5,)), ((5,), (2, 5, 3))],
    *[((2, 3, 5), (5, 7)), ((3, 5), (2, 5, 7)), ((2, 1, 3, 5), (3, 5, 7)), ((1, 1), (1, 1)), ((13, 37), (37, 35))],
    *[((3, 0), (0, 5)), ((0, 3), (3, 5))],
]:
    case("matmul", sample(left, low=-1, high=1), sample(right, low=-1, high=1))
for dtype in ("float16", "bfloat16", "float64", "int8", "int32", "int64"):
    case("matmul", sample((7, 13), dtype), sample((13, 19), dtype))
case("matmul", values([[1, INF], [NAN, 1], [1, 2]]), values([[1, 2, 0], [0, 3, -1]]))

for subscripts, *shapes in [
    *[("bqhd,bkhd->bhqk", (2, 3, 2, 5), (2, 4, 2, 5)), ("ii->i", (4, 4)), ("ij->", (3, 5)), ("i,j->ji", (3,), (5,))],
    *[("bij,bjk->ik", (1, 3, 5), (2, 5, 7)), ("ij,jk,k->i", (2, 3), (3, 4), (4,)), ("ij,j->i", (3, 0), (0,))],
]:
    case("einsum", *(sample(shape, low=-1, high=1) for shape in shapes), subscripts=subscripts)
for dtype in ("bfloat16", "int32"):
    case("einsum", sample((7, 13), dtype), sample((19, 13), dtype), subscripts="ik,jk->ij")

for dtype, data, weight, strides, padding, dilation, groups in [
    ("float32", (2, 3, 7, 9), (5, 3, 3, 3), (1, 1), (1, 1, 1, 1), (1, 1), 1),
    ("float32", (1, 4, 9, 8), (6, 2, 3, 2), (2, 3), (0, 1, 2, 0), (2, 1), 2),
    ("float32", (2, 3, 11), (3, 1, 4), (2,), (3, 0), (1,), 3),
    ("float32", (1, 2, 3, 4, 5), (3, 2, 2, 1, 3), (1, 2, 1), (0, 0, 1, 1, 0, 1), (1, 1, 2), 1),
    ("float32", (0, 2, 5), (3, 2, 2), (1,), (0, 0), (1,), 1),
    *((dtype, (1, 2, 5, 5), (3, 2, 2, 2), (2, 2), (0, 0, 1, 1), (1, 1), 1) for dtype in FLOATS),
]:
    arrays = sample(data, dtype, -1, 1), sample(weight, dtype, -1, 1)
    case("nn.conv", *arrays, strides=strides, padding=padding, dilation=dilation, groups=groups)
for dtype, data, pool_size, strides, padding, dilation, ceil_mode in [
    ("float32", (2, 3, 7, 9), (3, 3), (2, 2), (1, 1, 1, 1), (1, 1), False),
    ("float32", (1, 2, 8, 7), (3, 2), (2, 3), (0, 1, 0, 0), (1, 2), True),
    ("float32", (1, 2, 5), (2,), (2,), (1, 1), (1,), True),
    ("float32", (1, 2, 6), (3,), (2,), (1, 1), (1,), True),
    ("float32", (1, 1, 3, 4, 5), (2, 2, 2), (1, 2, 2), (0,) * 6, (1, 1, 1), False),
    *((dtype, (1, 2, 5, 5), (2, 2), (2, 2), (1, 0, 0, 1), (1, 1), False) for dtype in (*FLOATS, "int8")),
]:
    window = {"pool_size": pool_size, "strides": strides, "padding": padding, "dilation": dilation}
    case("nn.max_pool", sample(data, dtype, high=1), **window, ceil_mode=ceil_mode)
    for count_include_pad in (False, True) if dtype in FLOATS else ():
        case("nn.avg_pool", sample(data, dtype), **window, ceil_mode=ceil_mode, count_include_pad=count_include_pad)
window = {"pool_size": (2,), "strides": (1,), "padding": (1, 1), "dilation": (1,), "ceil_mode": False}
case("nn.max_pool", values([[[-INF, -INF, 1, NAN, 2, INF]]]), **window)

# Views

for source, shape in [
    *[((6, 5), (2, 3, 5)), ((2, 3, 5), (6, -1)), ((6, 4), (4, 6)), ((3, 5, 7), (7, 15)), ((1, 1), ()), ((), (1, 1))],
    *[((0, 3), (3, 0, 2)), ((2, 1, 9), (1, 3, 6, 1))],
]:
    case("reshape", sample(source), shape=shape)
for source, axes in [
    ((3, 19), (1, 0)),
    ((2, 3, 5, 7), (0, 2, 3, 1)),
    ((2, 3, 5), (-1, 0, 1)),
    ((), ()),
    ((0, 2), (1, 0)),
]:
    case("permute_dims", sample(source), axes=axes)
for source, shape in [((3, 1), (2, 3, 11)), ((), (5,)), ((1, 3), (0, 3))]:
    case("broadcast_to", sample(source), shape=shape)
for axes, begin, end, strides in [
    *[((1,), (2,), (9,), (1,)), ((-1, 0), (1, -4), (2**63 - 1, -1), (3, 2)), ((1,), (-1,), (-(2**63),), (-1,))],
    *[
        ((0, 1), (99, 8), (0, 1), (-2, -3)),
        ((0,), (3,), (3,), (1,)),
        ((), (), (), ()),
        ((1,), (1,), (9,), (2**63 - 1,)),
    ],
]:
    case("strided_slice", sample((5, 11)), axes=axes, begin=begin, end=end, strides=strides)
case("concat", sample((3, 5)), sample((3, 0)), sample((3, 11)), sample((3, 1)), axis=-1)
case("concat", sample((2, 3, 9)), sample((1, 3, 9)), axis=0)
case("concat", sample((3,)), axis=0)
case("concat", sample((0, 2)), sample((0, 2)), axis=0)
for repeats, axis in [(3, 1), (2, -1), (1, 0)]:
    case("repeat", sample((2, 3, 5)), repeats=repeats, axis=axis)
for repeats in [(2, 3), (1, 1), (0, 2)]:
    case("tile", sample((3, 5)), repeats=repeats)
for dtype in ("bool", "int8", "int64", "float16", "bfloat16", "float64"):
    case("permute_dims", sample((3, 11), dtype), axes=(1, 0))
    case("concat", sample((2, 5), dtype), sample((2, 6), dtype), axis=1)
    case("take", sample((5, 11), dtype), sample((3,), "int64"), axis=0)
    case("tril", sample((3, 11), dtype), k=2)

# Indexing

case("take", sample((7, 19)), sample((2, 3), "int64", -7, 6), axis=0)
case("take", sample((2, 7, 3)), sample((11,), "int32", -7, 6), axis=1)
case("take", sample((3, 7)), values(-1, "int8"), axis=-1)
case("take", sample((200,)), values([0, 199, 128], "uint8"), axis=0)
case("take", sample((3, 7)), sample((0,), "int64"), axis=0)
case("gather_elements", sample((5, 7)), sample((3, 11), "int64", -7, 6), axis=-1)
case("gather_elements", sample((5, 3, 4), "int32"), sample((7, 3, 2), "int32", -5, 4), axis=0)
case("gather_nd", sample((5, 4, 11)), sample((3, 2, 2), "int64"), batch_dims=0)
case("gather_nd", sample((2, 5, 4), "bool"), sample((2, 3, 1), "int32"), batch_dims=1)
case("gather_nd", sample((4, 5)), sample((2,), "int64"), batch_dims=0)
case("gather_nd", sample((2, 3)), sample((4, 0), "int64"), batch_dims=0)
case("checked_positions", sample((3, 5), "int32", -4, 3), sizes=(4,))
case("checked_positions", values([[-2, 6], [1, -7]], "int64"), sizes=(2, 7))
for combiner, dtype in [
    *[("add", "float32"), ("multiply", "float32"), ("maximum", "float32"), ("minimum", "float16")],
    *[("maximum", "int64"), ("minimum", "bool")],
]:
    # A row that gets nothing would be infinite, and have no slope.
    spare, places = combiner[0] != "m" or dtype not in FLOATS, np.arange(21).reshape(3, 7) * 3 % 4
    case("scatter_elements", places, sample((3, 7), dtype), axis=1, size=4 + spare, combiner=combiner)
    places = values([[[0, 1], [1, 1], [0, 0]], [[1, 0], [1, 1], [0, 1]]], "int64")
    case("scatter_nd", places, sample((2, 3, 5), dtype), sizes=(2, 2 + spare), combiner=combiner)
case("scatter_nd", values([2], "int64"), sample((5,)), sizes=(4,), combiner="add")
for dtype, size, width, keep, descending in [
    *[("float32", 7, 1, 7, False), ("float32", 21, 4, 6, True), ("int8", 37, 16, 37, True), ("float16", 9, 4, 9, False)]
]:
    keys = sample((2, size), "int8").astype(dtype)
    keys[0, 1::4] = NAN if dtype in FLOATS else 0
    ranks = np.nan_to_num(keys.astype(float), nan=9) * (-1 if descending else 1)
    blocks = np.pad(ranks, [(0, 0), (0, -size % width)], constant_values=99).reshape(2, -1, width)
    runs = np.minimum(np.argsort(blocks, kind="stable") + np.arange(0, size, width)[:, None], size)
    case("merge_runs", keys, runs, keep=keep, descending=descending)
for op in ("tril", "triu"):
    for k in (0, 2, -1, 50):
        case(op, sample((2, 5, 11)), k=k)
    case(op, np.full((3, 3), NAN, "float32"), k=0)
for shape, fill_value, dtype in [
    *[((3, 11), 0.1, "float32"), ((), -INF, "float32"), ((5,), NAN, "float64"), ((0, 2), 1, "float32")],
    *[
        ((5,), 0.1, "bfloat16"),
        ((5,), 1e5, "float16"),
        ((5,), -3, "int8"),
        ((5,), 2**62 + 1, "int64"),
        ((5,), 1, "bool"),
    ],
]:
    case("full", shape=shape, fill_value=fill_value, dtype=dtype)
for start, step, count, dtype in [
    *[(0, 1, 19, "int64"), (10, -3, 7, "int32"), (9, -1, 9, "uint8"), (0.5, 0.1, 19, "float32"), (0, 1, 0, "int64")],
    *[(-1, 0.3, 11, "float64"), (250, 1, 19, "bfloat16"), (2**60, 1, 3, "int64")],
]:
    case("arange", start=start, step=step, count=count, dtype=dtype)

# Experts

for dtype in ("float32", "bfloat16"):
    case("top_k_mask", sample((3, 11), dtype), k=4)
    case("dispatch", sample((2, 3, 19), dtype), sample((2, 3, 5), "bool"), chosen=2)
    case("grouped_matmul", sample((3, 2, 5, 7), dtype), sample((3, 7, 19), dtype))
    case("combine", sample((5, 2, 3, 19), dtype), sample((2, 3, 5), dtype))
case("top_k_mask", values([[1, 2, 2, 2, 0], [0, 0, 0, 0, 0], [-INF, INF, -INF, -INF, 3]]), k=3)
case("dispatch", sample((3, 7)), sample((3, 4)), chosen=4)
