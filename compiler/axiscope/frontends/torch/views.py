"""Converters for the ATen ops that only move elements."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from axiscope.frontends.lowering import shapes
from axiscope.frontends.lowering.padding import Mode, pad
from axiscope.frontends.lowering.shapes import broadcast, counting, joined, permuted, reshaped, resized, sliced
from axiscope.frontends.torch.calls import Axes, Call, axes_of, axis_of, converts
from axiscope.ir.graph import Node
from axiscope.ir.types import Array
from axiscope.ops.registry import expect, normalize_axes

_PADDINGS: dict[str, Mode] = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_SPACES = ("1d", "2d", "3d")


@converts(
    *("view.default", "view_copy.default", "reshape", "view_as", "reshape_as", "_unsafe_view", "_reshape_alias"),
    *("flatten", "unflatten", "ravel", "squeeze", "unsqueeze", *(f"atleast_{space}.default" for space in _SPACES)),
    is_view=True,
)
def _reshape(call: Call, x: Node, **shape: Any) -> Node:
    return reshaped(call, x, call.shape)


@converts("expand", "expand_as", "broadcast_to", is_view=True)
def _expand(call: Call, x: Node, **shape: Any) -> Node:
    return (reshaped if math.prod(call.shape) == x.type.size else broadcast)(call, x, call.shape)


@converts("broadcast_tensors")
def _broadcast_all(call: Call, tensors: list[Node]) -> list[Node]:
    return [broadcast(call, x, call.shape) for x in tensors]


@converts("meshgrid")
def _grid(call: Call, tensors: list[Node], indexing: str = "ij") -> list[Node]:
    rank = len(tensors)
    axes = [1, 0, *range(2, rank)] if indexing == "xy" and rank > 1 else range(rank)
    lines = (reshaped(call, x, resized((1,) * rank, axis, x.type.size)) for x, axis in zip(tensors, axes, strict=True))
    return [broadcast(call, line, call.shape) for line in lines]


@converts("permute", is_view=True)
def _permute(call: Call, x: Node, dims: Sequence[int]) -> Node:
    return permuted(call, x, normalize_axes(dims, x.type.rank))


@converts("transpose", "swapaxes", "swapdims", "mT", is_view=True)
def _swap(call: Call, x: Node, **axes: int) -> Node:
    one, other = (axis_of(x, axis) for axis in axes.values() or (-2, -1))
    return permuted(call, x, [{one: other, other: one}.get(axis, axis) for axis in range(x.type.rank)])


@converts("t", "numpy_T", is_view=True)
def _reverse_axes(call: Call, x: Node) -> Node:
    return permuted(call, x, range(x.type.rank)[::-1])


@converts("movedim", "moveaxis", is_view=True)
def _move(call: Call, x: Node, source: Axes, destination: Axes) -> Node:
    moved = dict(zip(axes_of(x, destination), axes_of(x, source), strict=True))
    others = (axis for axis in range(x.type.rank) if axis not in moved.values())
    return permuted(call, x, [moved[axis] if axis in moved else next(others) for axis in range(x.type.rank)])


@converts("slice", is_view=True)
def _slice(call: Call, x: Node, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Node:
    return sliced(call, x, {axis_of(x, dim): slice(start, end, step)})


@converts("narrow.default", "narrow_copy", is_view=True)
def _narrow(call: Call, x: Node, dim: int, start: int, length: int) -> Node:
    start += x.type.shape[dim] * (start < 0)
    return _slice(call, x, dim, start, start + length)


@converts("select", is_view=True)
def _select(call: Call, x: Node, dim: int, index: int) -> Node:
    return shapes.picked(call, x, axis_of(x, dim), index)


@converts("unbind", is_view=True)
def _unbind(call: Call, x: Node, dim: int = 0) -> list[Node]:
    return [_select(call, x, dim, index) for index in range(x.type.shape[dim])]


@converts("split", "split_with_sizes", "chunk", "tensor_split", "unsafe_split", "unsafe_chunk", is_view=True)
def _split(call: Call, x: Node, dim: int = 0, **sizes: Any) -> list[Node]:
    ends = [0, *itertools.accumulate(result.shape[dim] for result in call.results)]
    expect(ends[-1] == x.type.shape[dim], "its parts overlap")
    return [_slice(call, x, dim, start, end) for start, end in itertools.pairwise(ends)]


@converts("cat", "concat", "concatenate")
def _concatenate(call: Call, tensors: list[Node], dim: int = 0) -> Node:
    parts = [call.typed(x) for x in tensors if x.type.size]
    return joined(call, parts, dim) if parts else shapes.filled(call, call.shape, 0, call.dtype)


@converts("hstack")
def _side_by_side(call: Call, tensors: list[Node]) -> Node:
    return _concatenate(call, [reshaped(call, x, x.type.shape or (1,)) for x in tensors], int(len(call.shape) > 1))


@converts("vstack")
def _one_below_another(call: Call, tensors: list[Node]) -> Node:
    return _concatenate(call, [reshaped(call, x, (-1, *call.shape[1:])) for x in tensors])


@converts("stack")
def _stack(call: Call, tensors: list[Node], dim: int = 0) -> Node:
    return shapes.stacked(call, list(map(call.typed, tensors)), dim)


@converts("repeat", "tile")
def _tile(call: Call, x: Node, **counts: Any) -> Node:
    x = reshaped(call, x, (*(1,) * (len(call.shape) - x.type.rank), *x.type.shape))
    return call("tile", x, repeats=tuple(new // max(old, 1) for new, old in zip(call.shape, x.type.shape, strict=True)))


@converts("repeat_interleave.self_int")
def _repeat(call: Call, x: Node, repeats: int, dim: int | None = None, output_size: int | None = None) -> Node:
    return call("repeat", reshaped(call, x, (x.type.size,)) if dim is None else x, repeats=repeats, axis=dim or 0)


@converts("flip", "flipud", "fliplr")
def _flip(call: Call, x: Node, dims: Sequence[int] | None = None) -> Node:
    return shapes.flipped(call, x, normalize_axes([int(call.op == "fliplr")] if dims is None else dims, x.type.rank))


@converts("rot90")
def _turn(call: Call, x: Node, k: int = 1, dims: Sequence[int] = (0, 1)) -> Node:
    for _ in range(k % 4):
        x = _swap(call, _flip(call, x, dims[1:]), one=dims[0], other=dims[1])
    return x


@converts("roll")
def _roll(call: Call, x: Node, shifts: Sequence[int], dims: Sequence[int] = ()) -> Node:
    x = x if dims else reshaped(call, x, (x.type.size,))
    for shift, dim in zip(shifts, dims or [0], strict=True):
        if cut := -shift % max(x.type.shape[dim], 1):
            x = joined(call, [_slice(call, x, dim, cut), _slice(call, x, dim, 0, cut)], dim)
    return reshaped(call, x, call.shape)


@converts(
    "pad", "constant_pad_nd", *(f"{mode}_pad{space}" for mode in ("reflection", "replication") for space in _SPACES)
)
def _pad(call: Call, x: Node, mode: str = "constant", value: float | None = 0, **widths: Sequence[int]) -> Node:
    """The widths start with those of the last axis."""
    mode = {"reflection": "reflect", "replication": "replicate"}.get(call.op.partition("_")[0], mode)
    (given,) = widths.values()
    pairs = dict(zip(range(x.type.rank)[::-1], zip(given[::2], given[1::2], strict=True), strict=False))
    if mode in ("reflect", "replicate") and min(given, default=0) < 0:  # the padding may come from what is then cut off
        x = pad(call, x, {axis: (max(a, 0), max(b, 0)) for axis, (a, b) in pairs.items()}, _PADDINGS[mode])
        return pad(call, x, {axis: (min(a, 0), min(b, 0)) for axis, (a, b) in pairs.items()})
    return pad(call, x, pairs, _PADDINGS[mode], call.typed(value or 0).attributes["value"].item())


@converts("tril", "triu")
def _triangle(call: Call, x: Node, diagonal: int = 0) -> Node:
    reach = max(x.type.shape)
    return call(call.op, x, k=max(-reach, min(diagonal, reach)))


@converts("diagonal", is_view=True)
def diagonal(call: Call, x: Node, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Node:
    x = _move(call, x, [dim1, dim2], [-2, -1])
    *outer, rows, columns = x.type.shape
    start = offset if offset >= 0 else -offset * columns
    flat = reshaped(call, x, (*outer, rows * columns))
    return _slice(call, flat, -1, start, start + call.shape[-1] * (columns + 1), columns + 1)


@converts("diag_embed")
def _on_diagonal(call: Call, x: Node, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Node:
    size = x.type.shape[-1] + abs(offset)
    row = pad(call, x, {x.type.rank - 1: (max(offset, 0), max(-offset, 0))})
    is_on = call("equal", counting(call, size, 1, offset), counting(call, size))
    square = call("where", is_on, reshaped(call, row, (*x.type.shape[:-1], 1, size)), 0)
    return _move(call, square, [-2, -1], [dim1, dim2])


@converts("diag")
def _to_or_from_diagonal(call: Call, x: Node, **offset: int) -> Node:
    return (_on_diagonal if x.type.rank == 1 else diagonal)(call, x, *offset.values())


@converts("unfold", is_view=True)
def _windows(call: Call, x: Node, dimension: int, size: int, step: int) -> Node:
    count = call.shape[axis := axis_of(x, dimension)]
    if step == size:
        windows = reshaped(call, _slice(call, x, axis, 0, count * size), resized(x.type.shape, axis, count, size))
    else:
        places = call("add", call("multiply", counting(call, count, 1), step), counting(call, size))
        windows = call("take", x, places, axis=axis)
    return shapes.moved(call, windows, axis + 1, -1)


@converts("as_strided", is_view=True)
def _strided(
    call: Call, x: Node, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Node:
    """The strides count in the memory of `x`, which the file describes."""
    assert call.first
    own, offset = call.first, call.first.offset if storage_offset is None else storage_offset
    steps, own_steps = (
        [pair for pair in zip(*each, strict=True) if pair[0] != 1]
        for each in ((size, stride), (own.shape, own.strides))
    )
    if (steps, offset) == (own_steps, own.offset):
        return reshaped(call, x, size)
    held, wanted = _addresses(own.shape, own.strides, own.offset).ravel(), _addresses(size, stride, offset)
    order = np.argsort(held)
    places = order[np.minimum(np.searchsorted(held, wanted, sorter=order), held.size - 1)]
    expect((held[places] == wanted).all(), "it reads memory outside its tensor")
    return call("take", reshaped(call, x, (x.type.size,)), call.constant(np.asarray(places)), axis=0)


def _addresses(shape: Sequence[int], strides: Sequence[int], offset: int) -> Array:
    shapes.expect_small_table(math.prod(shape))
    grid: tuple[Array, ...] = np.indices(shape, sparse=True)
    return np.asarray(offset + sum(index * stride for index, stride in zip(grid, strides, strict=True)))


@converts("pixel_shuffle", "pixel_unshuffle")
def _shuffle_pixels(call: Call, x: Node, **factor: int) -> Node:
    move = shapes.depth_to_space if call.op == "pixel_shuffle" else shapes.space_to_depth
    images = reshaped(call, x, (math.prod(x.type.shape[:-3]), *x.type.shape[-3:]))
    return reshaped(call, move(call, images, *factor.values(), channels_first=True), call.shape)


@converts("channel_shuffle")
def _shuffle_channels(call: Call, x: Node, groups: int) -> Node:
    grouped = reshaped(call, x, resized(x.type.shape, 1, groups, x.type.shape[1] // groups))
    return reshaped(call, shapes.moved(call, grouped, 1, 2), call.shape)


@converts("diff")
def _difference(
    call: Call, x: Node, n: int = 1, dim: int = -1, prepend: Node | None = None, append: Node | None = None
) -> Node:
    x = _concatenate(call, [each for each in (prepend, x, append) if each], dim) if n else x
    for _ in range(min(n, x.type.shape[dim])):
        x = call(
            "not_equal" if call.dtype == "bool" else "subtract", _slice(call, x, dim, 1), _slice(call, x, dim, 0, -1)
        )
    return x
