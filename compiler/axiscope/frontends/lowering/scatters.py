"""Writing at positions that come from data. A negative one counts from the end, and one outside fails the run.

The gathers are ops: `take`, `gather_elements` and `gather_nd`.
"""

import math
from collections.abc import Callable
from typing import Literal

from axiscope.frontends.lowering.emit import Emit
from axiscope.frontends.lowering.padding import pad
from axiscope.frontends.lowering.shapes import broadcast, counting, filled, reshaped, resized, sliced
from axiscope.ir.arithmetic import identity_of
from axiscope.ir.graph import Node
from axiscope.ir.types import FLOATS
from axiscope.ops.registry import expect, normalize_axis

# Of several updates that "replace" one element, the last wins.
Reduction = Literal["replace", "add", "multiply", "maximum", "minimum", "mean"]


def scatter_elements(
    emit: Emit,
    data: Node,
    indices: Node,
    updates: Node,
    axis: int,
    reduction: Reduction = "replace",
    include_self: bool = True,
) -> Node:
    """`data[indices[i, j], j] = updates[i, j]` for axis 0. Without `include_self`, an updated element starts afresh."""
    expect(data.type.rank == indices.type.rank == updates.type.rank, "the ranks differ")
    axis, shape = normalize_axis(axis, data.type.rank), indices.type.shape
    spare = {other: size - shape[other] for other, size in enumerate(data.type.shape) if other != axis}
    expect(min(spare.values(), default=0) >= 0, "the indices are larger than the data")
    updates = sliced(emit, updates, {other: slice(size) for other, size in enumerate(shape)})
    expect(updates.type == (shape, data.type.dtype), f"the updates, {updates.type}, do not fit")
    if not indices.type.size:
        return data
    size = data.type.shape[axis]
    places = emit("checked_positions", indices, sizes=(size,))

    def completed(part: Node, value: float) -> Node:
        return pad(emit, part, {other: (0, width) for other, width in spare.items()}, value=value)

    def gathered(terms: Node, combiner: str) -> Node:
        return emit("scatter_elements", places, terms, axis=axis, size=size, combiner=combiner)

    if reduction == "replace":
        numbers = broadcast(emit, counting(emit, shape[axis], len(shape) - axis - 1), shape)
        winner = gathered(numbers, "maximum")
        latest = emit("gather_elements", updates, emit("maximum", winner, 0), axis=axis)
        return emit("where", completed(emit("greater_equal", winner, 0), False), completed(latest, 0), data)
    return _reduced(
        emit,
        data,
        lambda combiner: completed(gathered(updates, combiner), identity_of(combiner, data.type.dtype).value),
        lambda: completed(gathered(filled(emit, shape, 1, "int64"), "add"), 0),
        reduction,
        include_self,
    )


def scatter_nd(
    emit: Emit, data: Node, indices: Node, updates: Node, reduction: Reduction = "replace", include_self: bool = True
) -> Node:
    """`data[*indices[i]] = updates[i]`. The last axis of `indices` names the first few of `data`."""
    expect(indices.type.rank and indices.type.shape[-1] <= data.type.rank, "an index has too many entries")
    leading, depth = indices.type.shape[:-1], indices.type.shape[-1]
    sizes, rest = data.type.shape[:depth], data.type.shape[depth:]
    expect(updates.type == ((*leading, *rest), data.type.dtype), f"the updates, {updates.type}, do not fit")
    if not updates.type.size:
        return data
    places = emit("checked_positions", indices, sizes=sizes)

    def gathered(terms: Node, combiner: str) -> Node:
        return emit("scatter_nd", places, terms, sizes=sizes, combiner=combiner)

    def per_row(x: Node) -> Node:
        return reshaped(emit, x, (*sizes, *(1,) * len(rest)))

    if reduction == "replace":
        winner = gathered(reshaped(emit, counting(emit, math.prod(leading)), leading), "maximum")
        rows = reshaped(emit, updates, (math.prod(leading), *rest))
        latest = emit("take", rows, emit("maximum", winner, 0), axis=0)
        return emit("where", per_row(emit("greater_equal", winner, 0)), latest, data)
    return _reduced(
        emit,
        data,
        lambda combiner: gathered(updates, combiner),
        lambda: per_row(gathered(filled(emit, leading, 1, "int64"), "add")),
        reduction,
        include_self,
    )


def _reduced(
    emit: Emit,
    data: Node,
    combined: Callable[[str], Node],
    counted: Callable[[], Node],
    reduction: Reduction,
    include_self: bool,
) -> Node:
    combiner: str = "add" if reduction == "mean" else reduction
    if data.type.dtype == "bool":
        combiner = {"add": "maximum", "multiply": "minimum"}.get(combiner, combiner)
    result = emit(combiner, data, combined(combiner)) if include_self else combined(combiner)
    if include_self and reduction != "mean":
        return result
    count = counted()
    if reduction == "mean":
        terms = emit.cast(emit("add", count, 1) if include_self else emit("maximum", count, 1), data.type.dtype)
        result = emit("divide" if data.type.dtype in FLOATS else "floor_divide", result, terms)
    return result if include_self else emit("where", emit("greater", count, 0), result, data)


def scatter_slice(emit: Emit, data: Node, updates: Node, axis: int, cut: slice) -> Node:
    """`data[cut] = updates` along one axis, with a positive step."""
    axis = normalize_axis(axis, data.type.rank)
    size, shape = data.type.shape[axis], updates.type.shape
    start, stop, step = cut.indices(size)
    count = len(range(start, stop, step))
    fits = step > 0 and shape == (*data.type.shape[:axis], count, *data.type.shape[axis + 1 :])
    expect(fits and updates.type.dtype == data.type.dtype, f"the updates, {updates.type}, do not fit")
    if not count:
        return data
    if step == 1:
        before, after = (sliced(emit, data, {axis: kept}) for kept in (slice(start), slice(stop, None)))
        return emit("concat", before, updates, after, axis=axis)
    spread = pad(emit, emit("repeat", updates, repeats=step, axis=axis), {axis: (start, size - start - count * step)})
    offsets = counting(emit, size, len(shape) - axis - 1, -start)
    is_inside = emit("logical_and", emit("greater_equal", offsets, 0), emit("less", offsets, count * step))
    return emit(
        "where", emit("logical_and", is_inside, emit("equal", emit("floor_mod", offsets, step), 0)), spread, data
    )


def scatter_rows(emit: Emit, cache: Node, update: Node, starts: Node, axis: int, *, wraps: bool = False) -> Node:
    """`cache`, with `update` in it from each sequence's own start. Unless it `wraps`, it must fit, or the run fails."""
    shape = cache.type.shape
    fits = update.type.rank == len(shape) and resized(update.type.shape, axis, shape[axis]) == shape
    expect(fits and update.type.shape[axis] <= shape[axis], f"the update {update.type} does not fit {cache.type}")
    expect(starts.type == (shape[:1], "int64"), "it needs one int64 position for each sequence")
    if not (count := update.type.shape[axis]):
        return cache
    if not wraps:
        room = shape[axis] - count + 1
        starts = emit("checked_positions", emit("where", emit("less", starts, 0), room, starts), sizes=(room,))
    first = reshaped(emit, starts, (shape[0], *(1,) * (len(shape) - 1)))
    offsets = emit(
        "floor_mod", emit("subtract", counting(emit, shape[axis], len(shape) - axis - 1), first), shape[axis]
    )
    if count > 1:
        update = emit("gather_elements", update, broadcast(emit, emit("minimum", offsets, count - 1), shape), axis=axis)
    return emit("where", emit("less", offsets, count), update, cache)
