"""The position of an extreme, top-k and sorting. NaN counts as the largest, and of equal elements the earlier wins."""

from axiscope.frontends.lowering.emit import Emit
from axiscope.frontends.lowering.shapes import broadcast, counting, joined, moved, reshaped, sliced
from axiscope.ir.arithmetic import identity_of
from axiscope.ir.graph import Node
from axiscope.ir.types import FLOATS
from axiscope.ops.registry import expect, normalize_axis

# Up to so many are found one by one, with reductions. Along a split axis, only those few then travel.
MOST_ROUNDS = 8


def position_of_extreme(
    emit: Emit, x: Node, axis: int, *, largest: bool, keepdims: bool = False, last: bool = False
) -> Node:
    """NumPy's `argmax` or `argmin`, in both of which NaN wins."""
    axis = normalize_axis(axis, x.type.rank)
    size = x.type.shape[axis]
    expect(size, "the axis is empty")
    extreme = emit("max" if largest else "min", x, axis=(axis,), keepdims=True)
    found = emit("logical_or", emit("equal", x, extreme), emit("not_equal", x, x))
    candidates = emit("where", found, counting(emit, size, x.type.rank - axis - 1), 0 if last else size - 1)
    return emit("max" if last else "min", candidates, axis=(axis,), keepdims=keepdims)


def top_k(emit: Emit, x: Node, k: int, axis: int, *, largest: bool) -> tuple[Node, Node]:
    """The first `k` in order, and their positions as int64."""
    axis = normalize_axis(axis, x.type.rank)
    size = x.type.shape[axis]
    expect(0 <= k <= size, f"it cannot take {k} of an axis of {size}")
    if k == 0:
        nothing = sliced(emit, x, {axis: slice(0)})
        return nothing, emit.cast(nothing, "int64")
    positions = (_one_by_one if k <= MOST_ROUNDS else _by_merging)(emit, x, k, axis, largest)
    return emit("gather_elements", x, positions, axis=axis), positions


def sort(emit: Emit, x: Node, axis: int, *, descending: bool) -> tuple[Node, Node]:
    """The values in a stable order, and their positions."""
    return top_k(emit, x, x.type.shape[normalize_axis(axis, x.type.rank)], axis, largest=descending)


def _one_by_one(emit: Emit, x: Node, k: int, axis: int, largest: bool) -> Node:
    size = x.type.shape[axis]
    worst = identity_of("maximum" if largest else "minimum", x.type.dtype).value
    positions = counting(emit, size, x.type.rank - axis - 1)
    is_nan = emit("isnan", x) if x.type.dtype in FLOATS else None
    # An element's ticket is its position, and the least ticket wins. That of one already chosen is beyond all others.
    tickets, chosen = positions, list[Node]()
    x = emit("where", is_nan, worst, x) if is_nan else x
    if is_nan:
        tickets = emit("where", is_nan, emit("add", positions, -size if largest else size), positions)
    for _ in range(k):
        if chosen:
            is_taken = emit("equal", positions, chosen[-1])
            x, tickets = emit("where", is_taken, worst, x), emit("where", is_taken, 2 * size, tickets)
        is_best = emit("equal", x, emit("max" if largest else "min", x, axis=(axis,), keepdims=True))
        is_best = emit("logical_or", is_best, is_nan) if is_nan else is_best
        least = emit("min", emit("where", is_best, tickets, 2 * size), axis=(axis,), keepdims=True)
        chosen.append(emit("floor_mod", least, size))
    return joined(emit, chosen, axis)


def _by_merging(emit: Emit, x: Node, k: int, axis: int, largest: bool) -> Node:
    keys = moved(emit, x, axis, -1)
    *outer, size = keys.type.shape
    runs = broadcast(emit, counting(emit, size, 1), (*outer, size, 1))
    while runs.type.shape[-2] > 1:
        runs = emit("merge_runs", keys, runs, keep=k, descending=largest)
    return moved(emit, reshaped(emit, runs, (*outer, k)), -1, axis)
