"""Relax's operators that read or write at positions, and those that find them."""

from axiscope.frontends.lowering import ordering, scatters
from axiscope.frontends.lowering.shapes import one_hot
from axiscope.frontends.script.emitter import Emitter, array_of
from axiscope.frontends.script.operators import clip
from axiscope.frontends.script.signatures import Table, Tensors
from axiscope.ir.graph import Node
from axiscope.ir.types import FLOATS
from axiscope.ops.registry import expect, normalize_axis

INDEXING = Table()
define = INDEXING.define
_REDUCTIONS: dict[str, scatters.Reduction] = {
    "update": "replace",
    "add": "add",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
}


@define("R.take")
def _take(emit: Emitter, x: Node, indices: Node | int, axis: int | None = None, mode: str = "fast") -> Node:
    expect(axis is not None or x.type.rank == 1, "`R.take` needs an `axis` unless the tensor has only one.")
    expect(mode in ("fast", "clip", "wrap"), 'The `mode` of `R.take` is "fast", "clip" or "wrap".')
    size = x.type.shape[normalize_axis(axis or 0, x.type.rank)]
    index = indices if isinstance(indices, Node) else emit.constant(array_of(indices, "int64"))
    if mode != "fast":
        expect(index.type.dtype not in FLOATS, "The indices of `R.take` must be integers.")
        index = emit.cast(index, "int64")
        index = clip(emit, index, 0, size - 1) if mode == "clip" else emit("floor_mod", index, emit.like(size, index))
    return emit("take", x, index, axis=axis or 0)


@define("R.gather_elements")
def _gather_elements(emit: Emitter, data: Node, indices: Node, axis: int = 0) -> Node:
    return emit("gather_elements", data, indices, axis=axis)


@define("R.gather_nd")
def _gather_nd(emit: Emitter, data: Node, indices: Node, batch_dims: int = 0) -> Node:
    return emit("gather_nd", data, indices, batch_dims=batch_dims)


@define("R.tril")
def _tril(emit: Emitter, x: Node, k: int = 0) -> Node:
    return emit("tril", x, k=k)


@define("R.triu")
def _triu(emit: Emitter, x: Node, k: int = 0) -> Node:
    return emit("triu", x, k=k)


def _reduction(name: str) -> scatters.Reduction:
    expect(name in _REDUCTIONS, f"`reduction` is one of {', '.join(_REDUCTIONS)}.")
    return _REDUCTIONS[name]


@define("R.scatter_elements")
def _scatter_elements(
    emit: Emitter, data: Node, indices: Node, updates: Node, axis: int = 0, reduction: str = "update"
) -> Node:
    return scatters.scatter_elements(emit, data, indices, updates, axis, _reduction(reduction))


@define("R.scatter_nd")
def _scatter_nd(emit: Emitter, data: Node, indices: Node, updates: Node, reduction: str = "update") -> Node:
    return scatters.scatter_nd(emit, data, indices, updates, _reduction(reduction))


@define("R.slice_scatter")
def _slice_scatter(
    emit: Emitter, input_tensor: Node, src: Node, start: int, end: int, step: int, axis: int = 0
) -> Node:
    expect(step > 0, "`step` must be positive.")
    return scatters.scatter_slice(emit, input_tensor, src, axis, slice(start, end, step))


@define("R.one_hot")
def _one_hot(emit: Emitter, indices: Node, on_value: float, off_value: float, depth: int, axis: int = -1) -> Node:
    on = emit.constant(array_of(on_value, "float32" if isinstance(on_value, float) else "int64"))
    return emit("where", one_hot(emit, indices, depth, axis), on, off_value)


@define("R.topk")
def _topk(
    emit: Emitter,
    data: Node,
    k: int = 1,
    axis: int = -1,
    ret_type: str = "both",
    largest: bool = True,
    dtype: str = "int32",
) -> Node | Tensors:
    expect(ret_type in ("both", "values", "indices"), '`ret_type` is "both", "values" or "indices".')
    count = k if k > 0 else data.type.shape[normalize_axis(axis, data.type.rank)]
    values, positions = ordering.top_k(emit, data, count, axis, largest=largest)
    if ret_type == "values":
        return values
    return emit.cast(positions, dtype) if ret_type == "indices" else (values, emit.cast(positions, dtype))


@define("R.sort")
def _sort(emit: Emitter, x: Node, axis: int = -1, descending: bool = False) -> Node:
    return ordering.sort(emit, x, axis, descending=descending)[0]


@define("R.argsort")
def _argsort(emit: Emitter, data: Node, axis: int = -1, descending: bool = False, dtype: str = "int32") -> Node:
    return emit.cast(ordering.sort(emit, data, axis, descending=descending)[1], dtype)
