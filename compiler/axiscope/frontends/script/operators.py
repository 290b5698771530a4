"""Relax's operators, with TVM's signatures. Those that `ops` lacks are written in terms of those it has."""

import itertools
import math
from typing import Any

from axiscope.frontends.lowering.bits import shifted
from axiscope.frontends.lowering.norms import moments
from axiscope.frontends.lowering.ordering import position_of_extreme
from axiscope.frontends.lowering.products import einsum
from axiscope.frontends.lowering.running import running_product
from axiscope.frontends.lowering.shapes import counting
from axiscope.frontends.script.emitter import Emitter, array_of
from axiscope.frontends.script.signatures import Integers, ShapeValue, Table, Tensors, convert
from axiscope.ir.graph import Node
from axiscope.ir.types import FLOATS, TensorType
from axiscope.ops.elementwise import BINARY, STOP_GRADIENT, UNARY
from axiscope.ops.registry import expect, normalize_axes, normalize_axis

MAX_SECTIONS = 4096
OPERATORS = Table()
define = OPERATORS.define


def _define_unary(op: str) -> None:
    def unary(emit: Emitter, x: Node) -> Node:
        return emit(op, x)

    def layer(emit: Emitter, data: Node) -> Node:
        return emit(op, data)

    define(f"R.{op}")(layer if op.startswith("nn.") else unary)


def _define_binary(op: str) -> None:
    @define(f"R.{op}")
    def binary(emit: Emitter, x1: Node | float, x2: Node | float) -> Node:
        tensor = x1 if isinstance(x1, Node) else convert(x2, [Node], f"An operand of `R.{op}`")
        return emit(op, emit.like(x1, tensor), emit.like(x2, tensor))


def _define_reduction(op: str) -> None:
    @define(f"R.{op}")
    def reduction(emit: Emitter, x: Node, axis: Integers | None = None, keepdims: bool = False) -> Node:
        return emit(op, x, axis=_axes(x, axis), keepdims=keepdims)


def _define_search(op: str) -> None:
    @define(f"R.arg{op}")
    def search(emit: Emitter, x: Node, axis: int | None = None, keepdims: bool = False) -> Node:
        """The first position that holds the extreme, or NaN."""
        if axis is None:
            first = search(emit, _flatten(emit, x), 0)
            return emit("reshape", first, shape=(1,) * x.type.rank) if keepdims else first
        return position_of_extreme(emit, x, axis, largest=op == "max", keepdims=keepdims)


def _define_filled(name: str, value: int) -> None:
    @define(f"R.{name}")
    def filled(emit: Emitter, shape: Integers, dtype: str) -> Node:
        return full(emit, shape, value, dtype)

    @define(f"R.{name}_like")
    def filled_like(emit: Emitter, x: Node, dtype: str | None = None) -> Node:
        return _full_like(emit, x, value, dtype)


for _op in UNARY:
    if _op not in ("annotate_sharding", "log1p", "expm1"):  # Relax has none of these under `R`
        _define_unary(_op)
_define_unary(STOP_GRADIENT)
for _op in BINARY:
    _define_binary(_op)
for _op in ("sum", "prod", "max", "min", "mean"):
    _define_reduction(_op)
_define_search("max")
_define_search("min")
_define_filled("zeros", 0)
_define_filled("ones", 1)


def _axes(x: Node, axis: Integers | None) -> Integers:
    return tuple(range(x.type.rank)) if axis is None else axis


@define("R.astype", "R.wrap_param")
def _astype(emit: Emitter, x: Node, dtype: str) -> Node:
    return emit("astype", x, dtype=dtype)


@define("R.where")
def where(emit: Emitter, condition: Node, x1: Node | float, x2: Node | float) -> Node:
    tensor = x1 if isinstance(x1, Node) else convert(x2, [Node], "`x1` or `x2` of `R.where`")
    return emit("where", condition, emit.like(x1, tensor), emit.like(x2, tensor))


@define("R.masked_fill")
def _masked_fill(emit: Emitter, x: Node, mask: Node, value: Node | float) -> Node:
    return where(emit, mask, value, x)


@define("R.clip")
def clip(emit: Emitter, x: Node, min: float, max: float) -> Node:
    return emit("maximum", emit("minimum", x, emit.like(max, x)), emit.like(min, x))


@define("R.ewise_fma")
def _ewise_fma(emit: Emitter, x1: Node, x2: Node, x3: Node) -> Node:
    return emit("add", emit("multiply", x1, x2), x3)


@define("R.trunc")
def _trunc(emit: Emitter, x: Node) -> Node:
    return emit("where", emit("less", x, 0), emit("ceil", x), emit("floor", x)) if x.type.dtype in FLOATS else x


@define("R.log_add_exp")
def _log_add_exp(emit: Emitter, x1: Node, x2: Node) -> Node:
    gap = emit("where", emit("equal", x1, x2), 0, emit("subtract", emit("minimum", x1, x2), emit("maximum", x1, x2)))
    return emit("add", emit("maximum", x1, x2), emit("nn.softplus", gap))


@define("R.left_shift")
def _left_shift(emit: Emitter, x1: Node, x2: Node | float) -> Node:
    return shifted(emit, x1, emit.like(x2, x1), left=True)


@define("R.right_shift")
def _right_shift(emit: Emitter, x1: Node, x2: Node | float) -> Node:
    return shifted(emit, x1, emit.like(x2, x1), left=False)


@define("R.stop_lift_params")
def _unchanged(_: Emitter, x: Node) -> Node:
    return x


@define("R.isinf")
def _isinf(emit: Emitter, x: Node) -> Node:
    return emit("equal", emit("abs", x), emit.like(math.inf, x))


@define("R.isfinite")
def _isfinite(emit: Emitter, x: Node) -> Node:
    return emit("less", emit("abs", x), emit.like(math.inf, x))


@define("R.matmul")
def matmul(emit: Emitter, x1: Node, x2: Node, out_dtype: str | None = None) -> Node:
    return emit("matmul", emit.cast(x1, out_dtype), emit.cast(x2, out_dtype))


@define("R.linear")
def _linear(emit: Emitter, data: Node, weight: Node, bias: Node | None = None, out_dtype: str | None = None) -> Node:
    expect(weight.type.rank in (1, 2), "The weight of `R.linear` has one or two axes.")
    product = matmul(emit, data, permute_dims(emit, weight), out_dtype)
    return emit("add", product, bias) if bias else product


@define("R.einsum")
def _einsum(emit: Emitter, operands: Tensors, subscripts: str) -> Node:
    return einsum(emit, subscripts, operands)


@define("R.outer")
def _outer(emit: Emitter, x1: Node, x2: Node) -> Node:
    expect(x1.type.rank == x2.type.rank == 1, "`R.outer` takes two vectors.")
    return emit("multiply", expand_dims(emit, x1, (1,)), x2)


@define("R.variance")
def variance(emit: Emitter, x: Node, axis: Integers | None = None, keepdims: bool = False) -> Node:
    return emit.cast(moments(emit, emit.widened(x), _axes(x, axis), keepdims)[1], x.type.dtype)


@define("R.std")
def _std(emit: Emitter, x: Node, axis: Integers | None = None, keepdims: bool = False) -> Node:
    return emit.cast(emit("sqrt", variance(emit, emit.widened(x), axis, keepdims)), x.type.dtype)


@define("R.cumsum")
def _cumsum(
    emit: Emitter, data: Node, axis: int | None = None, dtype: str | None = None, exclusive: bool = False
) -> Node:
    data = emit.cast(_flatten(emit, data) if axis is None else data, dtype)
    return emit("cumsum", data, axis=axis or 0, exclusive=exclusive)


@define("R.cumprod")
def _cumprod(
    emit: Emitter, data: Node, axis: int | None = None, dtype: str | None = None, exclusive: bool = False
) -> Node:
    data = emit.cast(_flatten(emit, data) if axis is None else data, dtype)
    return running_product(emit, data, axis or 0, exclusive=exclusive)


@define("R.reshape")
def _reshape(emit: Emitter, x: Node, shape: Any) -> Node:
    sizes = convert(shape, [Integers], "`shape` of `R.reshape`")
    if 0 in sizes and not isinstance(shape, ShapeValue):  # a zero keeps the size that the axis has
        sizes = tuple(size or x.type.shape[normalize_axis(axis, x.type.rank)] for axis, size in enumerate(sizes))
    return emit("reshape", x, shape=sizes)


@define("R.flatten")
def _flatten(emit: Emitter, x: Node) -> Node:
    return emit("reshape", x, shape=(x.type.size,))


@define("R.expand_dims")
def expand_dims(emit: Emitter, x: Node, axis: Integers) -> Node:
    rank, sizes = x.type.rank + len(axis), iter(x.type.shape)
    added = set(normalize_axes(axis, rank))
    return emit("reshape", x, shape=tuple(1 if position in added else next(sizes) for position in range(rank)))


@define("R.squeeze")
def _squeeze(emit: Emitter, x: Node, axis: Integers | None = None) -> Node:
    chosen = normalize_axes(_axes(x, axis), x.type.rank)
    kept = tuple(size for position, size in enumerate(x.type.shape) if size != 1 or position not in chosen)
    return emit("reshape", x, shape=kept)


@define("R.permute_dims")
def permute_dims(emit: Emitter, x: Node, axes: Integers | None = None) -> Node:
    return emit("permute_dims", x, axes=tuple(reversed(range(x.type.rank))) if axes is None else axes)


@define("R.broadcast_to")
def _broadcast_to(emit: Emitter, x: Node, shape: Integers) -> Node:
    return emit("broadcast_to", x, shape=TensorType(shape, x.type.dtype).checked().shape)


@define("R.strided_slice")
def strided_slice(
    emit: Emitter,
    x: Node,
    axes: Integers,
    begin: Integers,
    end: Integers,
    strides: Integers | None = None,
    assume_inbound: bool = False,  # a promise that saves TVM a clamp, which costs nothing with known shapes
) -> Node:
    steps = (1,) * len(axes) if strides is None else strides
    return emit("strided_slice", x, axes=axes, begin=begin, end=end, strides=steps)


@define("R.flip")
def _flip(emit: Emitter, data: Node, axis: int) -> Node:
    size = data.type.shape[normalize_axis(axis, data.type.rank)]
    return strided_slice(emit, data, (axis,), (-1,), (-size - 1,), (-1,))


@define("R.split")
def _split(emit: Emitter, x: Node, indices_or_sections: int | Integers, axis: int = 0) -> Node | Tensors:
    size, cuts = x.type.shape[normalize_axis(axis, x.type.rank)], indices_or_sections
    count = cuts if isinstance(cuts, int) else len(cuts) + 1
    expect(0 < count <= MAX_SECTIONS, f"`R.split` makes 1 to {MAX_SECTIONS} parts.")
    if isinstance(cuts, int):
        cuts = tuple(-(-size // count) * part for part in range(1, count))
    expect(min(cuts, default=0) >= 0, "The indices of `R.split` must not be negative.")
    ends = itertools.pairwise((0, *cuts, size))
    parts = tuple(strided_slice(emit, x, (axis,), (begin,), (end,)) for begin, end in ends)
    return parts if count > 1 else parts[0]


@define("R.concat")
def concat(emit: Emitter, tensors: Tensors, axis: int | None = 0) -> Node:
    return emit("concat", *(_flatten(emit, x) if axis is None else x for x in tensors), axis=axis or 0)


@define("R.stack")
def _stack(emit: Emitter, tensors: Tensors, axis: int = 0) -> Node:
    return concat(emit, tuple(expand_dims(emit, x, (axis,)) for x in tensors), axis)


@define("R.repeat")
def _repeat(emit: Emitter, data: Node, repeats: int, axis: int | None = None) -> Node:
    return emit("repeat", _flatten(emit, data) if axis is None else data, repeats=repeats, axis=axis or 0)


@define("R.tile")
def _tile(emit: Emitter, data: Node, repeats: Integers) -> Node:
    if len(repeats) > data.type.rank:
        data = expand_dims(emit, data, tuple(range(len(repeats) - data.type.rank)))
    return emit("tile", data, repeats=(1,) * (data.type.rank - len(repeats)) + repeats)


@define("R.full")
def full(emit: Emitter, shape: Integers, fill_value: Any, dtype: str | None = None) -> Node:
    value = convert(fill_value, [float, Node], "`fill_value`", emit)
    if isinstance(value, Node):
        expect(value.type.rank == 0, "`fill_value` must be a scalar.")
        return _broadcast_to(emit, emit.cast(value, dtype), shape)
    if dtype is None or dtype == "void":
        dtype = "float32" if isinstance(fill_value, int | float) else str(fill_value.dtype.name)
    array_of(value, dtype)
    return emit("full", shape=shape, fill_value=value, dtype=dtype)


@define("R.full_like")
def _full_like(emit: Emitter, x: Node, fill_value: Any, dtype: str | None = None) -> Node:
    return full(emit, x.type.shape, fill_value, x.type.dtype if dtype in (None, "void") else dtype)


@define("R.arange")
def _arange(emit: Emitter, start: float, end: float | None = None, step: float = 1, dtype: str | None = None) -> Node:
    if end is None:
        start, end = 0, start
    expect(step and math.isfinite(step) and math.isfinite((end - start) / step), "This range has no end.")
    whole = all(isinstance(number, int) for number in (start, end, step))
    count = max(0, int(-((start - end) // step)) if whole else math.ceil((end - start) / step))
    return emit("arange", start=start, step=step, count=count, dtype=dtype or ("int64" if whole else "float32"))


@define("R.eye")
def _eye(emit: Emitter, n: int, m: int | None = None, k: int = 0, dtype: str = "float32") -> Node:
    return emit.cast(emit("equal", counting(emit, n, 1, k), counting(emit, n if m is None else m)), dtype)


@define("R.shape_of")
def _shape_of(_: Emitter, expr: Node) -> ShapeValue:
    return ShapeValue(expr.type.shape)
