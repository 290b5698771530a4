"""A NumPy reference for each op. None looks at an index form, so each is a second opinion on its definition."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from axiscope.ir.arithmetic import FLOAT_FUNCTIONS
from axiscope.ir.types import DTYPES, FLOATS, Array, Shape
from axiscope.ops.reference import windows
from axiscope.ops.reference.scalars import FUNCTIONS, checked, combine, convert, widened


def evaluate_op(op: str, arrays: Sequence[Array], attributes: Mapping[str, Any]) -> Array:
    """The result of a call that `form_of` accepts. It is in row-major order, and may share memory with an operand."""
    with np.errstate(all="ignore"):
        result = np.asarray(_REFERENCES[op](*map(widened, arrays), **attributes))
        narrow = [array.dtype for array in arrays if array.dtype.name in ("float16", "bfloat16")]
        if narrow and op != "astype" and result.dtype.kind == "f":
            result = result.astype(narrow[0])
    return np.asarray(result, order="C")


def _mean(x: Array, axis: Shape, keepdims: bool = True) -> Array:
    total = combine("add", x if x.dtype.kind == "f" else x.astype(f"{x.dtype.kind}8"), axis, keepdims)
    count = np.array(math.prod(x.shape[position] for position in axis), total.dtype)
    return FUNCTIONS["divide"](total, count).astype(x.dtype)


def _cumsum(data: Array, *, axis: int, exclusive: bool) -> Array:
    accumulator = np.float64 if data.dtype.kind == "f" else data.dtype
    totals = np.cumulative_sum(data, axis=axis, dtype=accumulator, include_initial=True)
    return np.delete(totals, -1 if exclusive else 0, axis).astype(data.dtype)


def _softmax(data: Array, *, axis: int) -> Array:
    powers = np.exp(data - combine("maximum", data, (axis,), keepdims=True))
    return np.asarray(powers / combine("add", powers, (axis,), keepdims=True))


def _log_softmax(data: Array, *, axis: int) -> Array:
    shifted = data - combine("maximum", data, (axis,), keepdims=True)
    return np.asarray(shifted - np.log(combine("add", np.exp(shifted), (axis,), keepdims=True)))


def _along(parameter: Array, axes: Shape, rank: int) -> Array:
    """`parameter`, with its axes moved to `axes` of a tensor of this rank."""
    return np.moveaxis(parameter.reshape(parameter.shape + (1,) * (rank - len(axes))), range(len(axes)), axes)


def _rms_norm(data: Array, weight: Array, *, axes: Shape, epsilon: float) -> Array:
    return np.asarray(data / np.sqrt(_mean(data * data, axes) + epsilon) * _along(weight, axes, data.ndim))


def _layer_norm(data: Array, gamma: Array, beta: Array, *, axes: Shape, epsilon: float) -> Array:
    scaled = _rms_norm(data - _mean(data, axes), gamma, axes=axes, epsilon=epsilon)
    return np.asarray(scaled + _along(beta, axes, data.ndim))


def _strided_slice(x: Array, *, axes: Shape, begin: Shape, end: Shape, strides: Shape) -> Array:
    slices = [slice(None)] * x.ndim
    for axis, *bounds in zip(axes, begin, end, strides, strict=True):
        slices[axis] = slice(*bounds)
    return x[*slices]


def _positions(indices: Array, size: int) -> Array:
    return checked(indices, size, lowest=-size).astype(np.intp)


def _gather_elements(data: Array, indices: Array, *, axis: int) -> Array:
    grid: list[Array] = list(np.indices(indices.shape, sparse=True))
    grid[axis] = _positions(indices, data.shape[axis])
    return data[*grid]


def _gather_nd(data: Array, indices: Array, *, batch_dims: int) -> Array:
    *leading, depth = indices.shape
    batch = np.indices(leading, sparse=True)[:batch_dims]
    picked = [_positions(indices[..., k], data.shape[batch_dims + k]) for k in range(depth)]
    # The first index gives the result its leading axes even when nothing is picked.
    return np.asarray(data[np.newaxis][np.zeros(leading, np.intp), *batch, *picked])


def _checked_positions(indices: Array, *, sizes: Shape) -> Array:
    for entry, size in enumerate(sizes):
        _positions(indices if len(sizes) == 1 else indices[..., entry], size)
    return np.asarray(indices.astype(np.int64) % np.array(sizes[0] if len(sizes) == 1 else sizes, np.int64))


def _scattered(shape: Shape, places: Sequence[Array], terms: Array, combiner: str) -> Array:
    result = np.full(shape, combine(combiner, np.empty(0, terms.dtype), (0,)))
    getattr(np, combiner).at(result[np.newaxis], tuple(places), terms)
    return result


def _scatter_elements(positions: Array, terms: Array, *, axis: int, size: int, combiner: str) -> Array:
    grid: list[Array] = list(np.indices(terms.shape, sparse=True))
    shape = list(terms.shape)
    grid[axis], shape[axis] = positions, size
    return _scattered(tuple(shape), [np.zeros((), np.intp), *grid], terms, combiner)


def _scatter_nd(positions: Array, terms: Array, *, sizes: Shape, combiner: str) -> Array:
    places = [np.zeros(positions.shape[:-1], np.intp), *np.moveaxis(positions, -1, 0)]
    return _scattered((*sizes, *terms.shape[positions.ndim - 1 :]), places, terms, combiner)


def _merge_runs(keys: Array, runs: Array, *, keep: int, descending: bool) -> Array:
    *outer, count, width = runs.shape
    size = keys.shape[-1]
    ranks = np.unique(keys, return_inverse=True)[1].reshape(keys.shape) * (-1 if descending else 1)
    ranks = np.concatenate([ranks, np.full((*outer, 1), keys.size)], -1)
    paired = np.concatenate([runs, np.full((*outer, count % 2, width), size)], -2)
    paired = paired.reshape(*outer, (count + 1) // 2, 2 * width)
    order = np.argsort(np.take_along_axis(ranks[..., np.newaxis, :], paired, -1), kind="stable")
    return np.take_along_axis(paired, order[..., :keep], -1)


def _top_k_mask(scores: Array, *, k: int) -> Array:
    return np.asarray(np.argsort(np.argsort(-scores, kind="stable")) < k)


def _dispatch(x: Array, routes: Array, *, chosen: int) -> Array:
    by_expert = np.moveaxis(routes, -1, 0)[..., np.newaxis]
    return np.where(by_expert, x, 0) if routes.dtype == bool else by_expert * x


def _grouped_matmul(rows: Array, matrices: Array) -> Array:
    flat = rows.reshape(len(rows), math.prod(rows.shape[1:-1]), rows.shape[-1])
    return np.asarray(flat @ matrices).reshape(*rows.shape[:-1], matrices.shape[2])


def _literal(value: float, dtype: str) -> Array:
    return np.array(float(value) if dtype in FLOATS else int(value)).astype(DTYPES[dtype])


def _arange(*, start: float, step: float, count: int, dtype: str) -> Array:
    wide = "float64" if dtype in FLOATS else dtype
    return convert(_literal(start, wide) + np.arange(count).astype(wide) * _literal(step, wide), dtype)


_REFERENCES: dict[str, Callable[..., Array]] = {
    **{name: FUNCTIONS[name] for name in (*FLOAT_FUNCTIONS, "divide", "floor_mod", "power")},
    **{name: getattr(np, name) for name in ("negative", "abs", "sign", "square", "isnan", "where", "matmul")},
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "floor_divide", "maximum", "minimum")},
    **{name: getattr(np, name) for name in ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")},
    **{name: getattr(np, name) for name in ("reshape", "permute_dims", "broadcast_to", "repeat", "tril", "triu")},
    **{f"logical_{name}": getattr(np, f"logical_{name}") for name in ("and", "or", "xor", "not")},
    **{f"bitwise_{name}": getattr(np, f"bitwise_{name}") for name in ("and", "or", "xor", "not")},
    **{name: getattr(np, name) for name in ("tan", "asin", "acos", "atan", "atan2", "log1p", "expm1")},
    **{name: getattr(np, name) for name in ("sinh", "cosh", "asinh", "acosh", "atanh")},
    "einsum": lambda *operands, subscripts: np.einsum(subscripts, *operands, optimize=len(operands) > 1),
    "mod": np.fmod,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "nn.relu": lambda x: np.maximum(x, 0),
    "nn.silu": lambda x: x / (1 + np.exp(-x)),
    "nn.gelu": lambda x: x / 2 * (1 + FUNCTIONS["erf"](x / math.sqrt(2))),
    "nn.gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
    "nn.softplus": lambda x: np.logaddexp(x, 0),
    "annotate_sharding": lambda x: x,
    "grad.no_grad": lambda x: x,
    "astype": convert,
    "sum": partial(combine, "add"),
    "prod": partial(combine, "multiply"),
    "max": partial(combine, "maximum"),
    "min": partial(combine, "minimum"),
    "mean": _mean,
    "cumsum": _cumsum,
    "nn.softmax": _softmax,
    "nn.log_softmax": _log_softmax,
    "nn.layer_norm": _layer_norm,
    "nn.rms_norm": _rms_norm,
    "nn.conv": windows.conv,
    "nn.max_pool": windows.max_pool,
    "nn.avg_pool": windows.avg_pool,
    "strided_slice": _strided_slice,
    "concat": lambda *tensors, axis: np.concatenate(tensors, axis),
    "tile": lambda data, *, repeats: np.tile(data, repeats),
    "take": lambda x, indices, *, axis: np.take(x, _positions(indices, x.shape[axis]), axis),
    "gather_elements": _gather_elements,
    "gather_nd": _gather_nd,
    "checked_positions": _checked_positions,
    "scatter_elements": _scatter_elements,
    "scatter_nd": _scatter_nd,
    "merge_runs": _merge_runs,
    "top_k_mask": _top_k_mask,
    "dispatch": _dispatch,
    "grouped_matmul": _grouped_matmul,
    "combine": lambda rows, weights: np.einsum("e...f,...e->...f", rows, weights),
    "full": lambda *, shape, fill_value, dtype: np.full(shape, _literal(fill_value, dtype)),
    "arange": _arange,
}
