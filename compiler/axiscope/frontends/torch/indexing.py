"""Converters for the ATen ops that read or write at positions that are given as tensors."""

import math
from collections.abc import Sequence

import numpy as np

from axiscope.frontends.lowering.activations import scaled
from axiscope.frontends.lowering.scatters import Reduction, scatter_elements, scatter_nd, scatter_slice
from axiscope.frontends.lowering.shapes import broadcast, filled, moved, permuted, reshaped, resized, sliced, stacked
from axiscope.frontends.torch.aliasing import written_back
from axiscope.frontends.torch.calls import Call, Operand, axis_of, converts, known
from axiscope.frontends.torch.elementwise import comparable
from axiscope.frontends.torch.views import diagonal
from axiscope.ir.graph import Node
from axiscope.ir.types import Shape
from axiscope.ops.registry import broadcast_shapes, expect

_REDUCTIONS: dict[str, Reduction] = {"add": "add", "sum": "add", "multiply": "multiply", "prod": "multiply"}
_REDUCTIONS |= {"amax": "maximum", "amin": "minimum", "mean": "mean", "replace": "replace"}


def _taken(call: Call, x: Node, axis: int, indices: Node) -> Node:
    """A known run of positions is a slice, along which the axis can stay split."""
    if indices.role == "constant" and (places := known(indices).ravel()).size:
        start, end = int(places[0]), int(places[0]) + places.size
        if start >= 0 and end <= x.type.shape[axis] and np.array_equal(places, np.arange(start, end)):
            return reshaped(
                call, sliced(call, x, {axis: slice(start, end)}), resized(x.type.shape, axis, *indices.type.shape)
            )
    return call("take", x, indices, axis=axis)


def _rows(call: Call, weight: Node, indices: Node, padding_idx: int | None, scale_grad_by_freq: bool) -> Node:
    """The row that stands for padding does not learn."""
    expect(not scale_grad_by_freq, "`scale_grad_by_freq` is not supported")
    rows = _taken(call, weight, 0, indices)
    if padding_idx is None or padding_idx < 0 or rows not in call.graph.learning:
        return rows
    is_padding = call("equal", reshaped(call, indices, (*indices.type.shape, 1)), padding_idx)
    return call("where", is_padding, call.graph.detached(rows), rows)


@converts("embedding")
def _embedding(
    call: Call, weight: Node, indices: Node, padding_idx: int = -1, scale_grad_by_freq: bool = False
) -> Node:
    return _rows(call, weight, indices, padding_idx, scale_grad_by_freq)


@converts("embedding_bag", "_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(
    call: Call,
    weight: Node,
    indices: Node,
    offsets: Node,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    per_sample_weights: Node | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Node:
    if padding_idx is not None and call.op == "embedding_bag":  # to the others, -1 means none
        padding_idx %= weight.type.shape[0]
    (bags, width), count, has_padding = call.shape, indices.type.size, padding_idx is not None and padding_idx >= 0
    indices, offsets = reshaped(call, indices, (count,)), call.cast(offsets, "int64")
    rows = _rows(call, weight, indices, None, scale_grad_by_freq)
    if per_sample_weights:
        rows = call("multiply", rows, reshaped(call, per_sample_weights, (count, 1)))
    length = count // max(bags, 1)
    is_even = offsets.role == "constant" and np.array_equal(known(offsets), np.arange(offsets.type.size) * length)
    if is_even and length and length * bags == count and not has_padding:
        return call(
            ("sum", "mean", "max")[mode], reshaped(call, rows, (bags, length, width)), axis=(1,), keepdims=False
        )
    # Each offset starts a bag. One more takes the padding, and whatever lies beyond the last bag.
    ones = filled(call, offsets.type.shape, 1, "int64")
    starts = scatter_elements(call, filled(call, (count + 1,), 0, "int64"), offsets, ones, 0, "add")
    bag = call("subtract", call("cumsum", sliced(call, starts, {0: slice(count)}), axis=0, exclusive=False), 1)
    bag = call("where", call("equal", indices, padding_idx or 0), bags, bag) if has_padding else bag
    zeros, reduction = filled(call, (bags + 1, width), 0, call.dtype), _REDUCTIONS[("sum", "mean", "amax")[mode]]
    pooled = scatter_nd(call, zeros, reshaped(call, bag, (count, 1)), rows, reduction, include_self=not mode)
    return sliced(call, pooled, {0: slice(bags)})


@converts("index_select")
def _index_select(call: Call, x: Node, dim: int, index: Node) -> Node:
    return reshaped(call, _taken(call, x, axis_of(x, dim), index), call.shape)


@converts("take")
def _take(call: Call, x: Node, index: Node) -> Node:
    return _taken(call, reshaped(call, x, (x.type.size,)), 0, index)


@converts("gather")
def _gather(call: Call, x: Node, dim: int, index: Node) -> Node:
    return call("gather_elements", x, index, axis=dim)


@converts("take_along_dim")
def _take_along(call: Call, x: Node, indices: Node, dim: int | None = None) -> Node:
    if dim is None:
        return _take(call, x, reshaped(call, indices, call.shape))
    whole = broadcast(call, x, resized(call.shape, axis_of(x, dim), x.type.shape[dim]))
    return _gather(call, whole, dim, broadcast(call, indices, call.shape))


class _Indexing:
    """NumPy's advanced indexing. The indices' axes stand where the indexed ones did, or first if those lie apart."""

    def __init__(self, call: Call, x: Node, indices: Sequence[Node | None]) -> None:
        spread: list[Node | None] = []
        for index in indices:
            is_mask = index and index.type.dtype in ("bool", "uint8")
            spread += map(call.constant, np.nonzero(known(index))) if index and is_mask else [index]
        self.axes = [axis for axis, index in enumerate(spread) if index]
        self.indices = [call.cast(index, "int64") for index in spread if index]
        self.shape = broadcast_shapes(*(index.type.shape for index in self.indices))
        self.others = [axis for axis in range(x.type.rank) if axis not in self.axes]
        self.start = self.axes[0] if self.axes[-1] - self.axes[0] < len(self.axes) else 0
        self._call = call

    def positions(self) -> Node:
        return stacked(self._call, [broadcast(self._call, index, self.shape) for index in self.indices], -1)

    def is_grid(self) -> bool:
        """Whether each index varies along axes of its own, in their order."""
        shapes = [index.type.shape for index in self.indices]
        varying = [axis for shape in shapes for axis in range(-len(shape), 0) if shape[axis] != 1]
        return varying == sorted(set(varying))

    def order(self) -> Shape:
        """From the indices' axes first to where they stand."""
        rank = len(self.shape)
        return (*range(rank, rank + self.start), *range(rank), *range(rank + self.start, rank + len(self.others)))


@converts("index", "_unsafe_index")
def _index(call: Call, x: Node, indices: Sequence[Node | None]) -> Node:
    found = _Indexing(call, x, indices)
    if not found.is_grid():
        picked = call("gather_nd", permuted(call, x, found.axes + found.others), found.positions(), batch_dims=0)
        return permuted(call, picked, found.order())
    for axis, index in zip(found.axes[::-1], found.indices[::-1], strict=True):
        x = _taken(call, x, axis, reshaped(call, index, (index.type.size,)) if found.axes[1:] else index)
    if found.axes[1:] and not found.start:
        x = permuted(call, x, found.axes + found.others)
    return reshaped(call, x, call.shape)


@converts("index_put", "_unsafe_index_put")
def _index_put(call: Call, x: Node, indices: Sequence[Node | None], values: Node, accumulate: bool = False) -> Node:
    values = call.typed(values)
    match indices:
        case [*before, Node() as mask] if mask.type.dtype == "bool" and not any(before):
            trailing = x.type.rank - len(before) - mask.type.rank
            if math.prod(values.type.shape[: max(values.type.rank - trailing, 0)]) == 1:  # the same wherever it is set
                values = reshaped(call, values, values.type.shape[max(values.type.rank - trailing, 0) :])
                mask = reshaped(call, mask, (*mask.type.shape, *(1,) * trailing))
                return call("where", mask, call("add", x, values) if accumulate else values, x)
    found = _Indexing(call, x, indices)
    front = (*found.shape, *(x.type.shape[axis] for axis in found.others))
    values = reshaped(call, values, values.type.shape[max(values.type.rank - len(front), 0) :])
    updates = permuted(
        call, broadcast(call, values, tuple(front[axis] for axis in found.order())), _inverse(found.order())
    )
    data = permuted(call, x, found.axes + found.others)
    result = scatter_nd(call, data, found.positions(), updates, "add" if accumulate else "replace")
    return permuted(call, result, _inverse(found.axes + found.others))


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@converts("index_add", "index_copy", "index_fill", "index_reduce")
def _write_rows(
    call: Call,
    x: Node,
    dim: int,
    index: Node,
    source: Node | None = None,
    value: Operand = 0,
    alpha: float = 1,
    reduce: str = "replace",
    include_self: bool = True,
) -> Node:
    shape = resized(x.type.shape, axis := axis_of(x, dim), index.type.size)
    rows = reshaped(call, scaled(call, source, alpha), shape) if source else broadcast(call, call.typed(value), shape)
    places, reduction = (
        reshaped(call, index, (index.type.size, 1)),
        _REDUCTIONS["add" if call.op == "index_add" else reduce],
    )
    result = scatter_nd(call, moved(call, x, axis, 0), places, moved(call, rows, axis, 0), reduction, include_self)
    return moved(call, result, 0, axis)


@converts("scatter", "scatter_add", "scatter_reduce")
def _scatter(
    call: Call,
    x: Node,
    dim: int,
    index: Node,
    src: Node | None = None,
    value: float = 0,
    reduce: str = "replace",
    include_self: bool = True,
) -> Node:
    updates = src or broadcast(call, call.typed(value), index.type.shape)
    return scatter_elements(
        call, x, index, updates, dim, _REDUCTIONS["add" if call.op == "scatter_add" else reduce], include_self
    )


@converts("slice_scatter")
def _write_slice(
    call: Call, x: Node, src: Node, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Node:
    return scatter_slice(call, x, call.typed(src), dim, slice(start, end, step))


@converts("select_scatter")
def _write_row(call: Call, x: Node, src: Node, dim: int, index: int) -> Node:
    row = reshaped(call, src, resized(x.type.shape, axis_of(x, dim), 1))
    return _write_slice(call, x, row, dim, index, index + 1 or None)


@converts("diagonal_scatter")
def _write_diagonal(call: Call, x: Node, src: Node, **place: int) -> Node:
    with call.graph.traced() as trail:
        view = diagonal(call, x, **place)
    return written_back(call.graph, trail, view, x, src)


@converts("masked_scatter")
def _masked_scatter(call: Call, x: Node, mask: Node, source: Node) -> Node:
    """As a vision-language model puts its image features among the tokens."""
    mask = broadcast(call, mask, call.shape)
    before = call("cumsum", reshaped(call, call.cast(mask, "int64"), (mask.type.size,)), axis=0, exclusive=True)
    return call("where", mask, _take(call, source, call("where", mask, reshaped(call, before, call.shape), 0)), x)


@converts("bucketize")
def _bucket(call: Call, x: Operand, boundaries: Node, out_int32: bool = False, right: bool = False) -> Node:
    return _search(call, boundaries, x, right=right)


@converts("searchsorted")
def _search(
    call: Call, sorted_sequence: Node, x: Operand, out_int32: bool = False, right: bool = False, side: str | None = None
) -> Node:
    bounds, x = comparable(call, sorted_sequence, x)
    bounds = reshaped(call, bounds, (*bounds.type.shape[:-1], *(1,) * (bounds.type.rank > 1), bounds.type.shape[-1]))
    is_before = call(
        "less" if right or side == "right" else "less_equal", reshaped(call, x, (*x.type.shape, 1)), bounds
    )
    return call("sum", call.typed(call("logical_not", is_before)), axis=(-1,), keepdims=False)


@converts("isin")
def _is_among(call: Call, assume_unique: bool = False, invert: bool = False, **both: Operand) -> Node:
    x, among = comparable(call, *both.values())
    matches = call("equal", reshaped(call, x, (*x.type.shape, 1)), reshaped(call, among, (among.type.size,)))
    found = call("max", matches, axis=(-1,), keepdims=False)
    return call("logical_not", found) if invert else found


@converts("histc")
def _histogram(call: Call, x: Node, bins: int = 100, min: float = 0, max: float = 0) -> Node:
    expect(min < max, "it needs a `min` and a `max`")
    x = call.cast(reshaped(call, x, (x.type.size,)), "float64" if x.type.dtype == "float64" else "float32")
    place = call(
        "minimum", call("floor", call("divide", call("multiply", call("subtract", x, min), bins), max - min)), bins - 1
    )
    is_inside = call("logical_and", call("greater_equal", x, min), call("less_equal", x, max))
    places = call.cast(call("where", is_inside, place, 0), "int64")
    return scatter_elements(call, filled(call, (bins,), 0, "int64"), places, call.cast(is_inside, "int64"), 0, "add")
