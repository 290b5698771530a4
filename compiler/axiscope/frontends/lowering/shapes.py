"""Views, which make no node where they would change nothing."""

from collections.abc import Mapping, Sequence

from axiscope.frontends.lowering.emit import Emit
from axiscope.ir.graph import Node
from axiscope.ir.types import Shape, TensorType
from axiscope.ops.registry import expect, normalize_axis

MAX_TABLE_ELEMENTS = 1 << 24


def expect_small_table(elements: float) -> None:
    """A table of positions or weights is made while reading, so its size is checked first."""
    expect(elements <= MAX_TABLE_ELEMENTS, f"its table of positions passes the limit of {MAX_TABLE_ELEMENTS:,} entries")


def resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    """With any number of axes in the place of one."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def reshaped(emit: Emit, x: Node, shape: Sequence[int]) -> Node:
    return x if tuple(shape) == x.type.shape else emit("reshape", x, shape=tuple(shape))


def permuted(emit: Emit, x: Node, axes: Sequence[int]) -> Node:
    return x if list(axes) == list(range(x.type.rank)) else emit("permute_dims", x, axes=tuple(axes))


def moved(emit: Emit, x: Node, source: int, destination: int) -> Node:
    """NumPy's `moveaxis`."""
    axes = list(range(x.type.rank))
    axes.insert(normalize_axis(destination, x.type.rank), axes.pop(normalize_axis(source, x.type.rank)))
    return permuted(emit, x, axes)


def broadcast(emit: Emit, x: Node, shape: Shape) -> Node:
    TensorType(shape, x.type.dtype).checked()
    return x if shape == x.type.shape else emit("broadcast_to", x, shape=shape)


def sliced(emit: Emit, x: Node, cuts: Mapping[int, slice]) -> Node:
    """`x` under Python slices of some axes."""
    rows = []
    for axis, cut in cuts.items():
        size = x.type.shape[axis]
        start, stop, step = cut.indices(size)
        if (start, stop, step) != (0, size, 1):
            rows.append((axis, start, stop if stop >= 0 else -size - 1, step) if start >= 0 else (axis, 0, 0, 1))
    if not rows:
        return x
    axes, begin, end, strides = zip(*rows, strict=True)
    return emit("strided_slice", x, axes=axes, begin=begin, end=end, strides=strides)


def flipped(emit: Emit, x: Node, axes: Sequence[int]) -> Node:
    return sliced(emit, x, {axis: slice(None, None, -1) for axis in axes})


def picked(emit: Emit, x: Node, axis: int, index: int) -> Node:
    """One place along an axis, which is dropped."""
    row = sliced(emit, x, {axis: slice(index, index + 1 or None)})
    return emit("reshape", row, shape=resized(x.type.shape, normalize_axis(axis, x.type.rank)))


def joined(emit: Emit, parts: Sequence[Node], axis: int) -> Node:
    return parts[0] if len(parts) == 1 else emit("concat", *parts, axis=axis)


def stacked(emit: Emit, parts: Sequence[Node], axis: int) -> Node:
    """Along a new axis."""
    expect(parts, "it needs at least one tensor")
    axis = normalize_axis(axis, parts[0].type.rank + 1)
    return joined(emit, [reshaped(emit, x, (*x.type.shape[:axis], 1, *x.type.shape[axis:])) for x in parts], axis)


def filled(emit: Emit, shape: Shape, value: float, dtype: str) -> Node:
    return emit("full", shape=TensorType(shape, dtype).checked().shape, fill_value=value, dtype=dtype)


def counting(emit: Emit, size: int, trailing: int = 0, start: int = 0) -> Node:
    """The positions along an axis, shaped to broadcast over so many `trailing` axes."""
    return reshaped(emit, emit("arange", start=start, step=1, count=size, dtype="int64"), (size, *(1,) * trailing))


def along(emit: Emit, vector: Node, x: Node, axis: int) -> Node:
    """A vector with one value for each place along an axis of `x`, shaped to broadcast over it."""
    axis = normalize_axis(axis, x.type.rank)
    size = x.type.shape[axis]
    expect(vector.type.shape == (size,), f"{vector.type} does not have one value per channel of {x.type}")
    return reshaped(emit, vector, (size, *(1,) * (x.type.rank - axis - 1)))


def onto(emit: Emit, op: str, x: Node, other: Node) -> Node:
    """A binary op in which only `other` may be broadcast."""
    result = emit(op, x, other)
    expect(result.type == x.type, f"{other.type} does not broadcast to {x.type}")
    return result


def one_hot(emit: Emit, indices: Node, depth: int, axis: int) -> Node:
    """True where a new axis is at the index. One that is outside it gives a row with nothing true."""
    axis, shape = normalize_axis(axis, indices.type.rank + 1), indices.type.shape
    expect(depth > 0, "its depth must be positive")
    column = reshaped(emit, emit.cast(indices, "int64"), (*shape[:axis], 1, *shape[axis:]))
    return emit("equal", column, counting(emit, depth, len(shape) - axis))


def depth_to_space(emit: Emit, x: Node, block: int, *, channels_first: bool) -> Node:
    """Moves channels into blocks of pixels. With `channels_first`, a block's channels are neighbours, as in PyTorch."""
    expect(x.type.rank == 4 and block > 0 and x.type.shape[1] % block**2 == 0, f"{x.type} has no blocks of {block}")
    batch, channels, height, width = x.type.shape
    inner = (channels // block**2, block, block) if channels_first else (block, block, channels // block**2)
    order = (0, 1, 4, 2, 5, 3) if channels_first else (0, 3, 4, 1, 5, 2)
    blocks = permuted(emit, reshaped(emit, x, (batch, *inner, height, width)), order)
    return reshaped(emit, blocks, (batch, channels // block**2, height * block, width * block))


def space_to_depth(emit: Emit, x: Node, block: int, *, channels_first: bool) -> Node:
    """The inverse of `depth_to_space`."""
    fits = x.type.rank == 4 and block > 0 and not any(size % block for size in x.type.shape[2:])
    expect(fits, f"{x.type} has no blocks of {block}")
    batch, channels, height, width = x.type.shape
    blocks = reshaped(emit, x, (batch, channels, height // block, block, width // block, block))
    blocks = permuted(emit, blocks, (0, 1, 3, 5, 2, 4) if channels_first else (0, 3, 5, 1, 2, 4))
    return reshaped(emit, blocks, (batch, channels * block**2, height // block, width // block))
