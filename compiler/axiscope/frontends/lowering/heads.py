"""Attention and rotary embeddings over `[batch, heads, positions, features]`.

They are written out as a model's own code would, so `passes/attention` recognises them and they shard alike.
"""

import math
from typing import NamedTuple

from axiscope.frontends.lowering.emit import Emit
from axiscope.frontends.lowering.shapes import broadcast, joined, reshaped, sliced, stacked
from axiscope.ir.graph import Node
from axiscope.ir.types import FLOATS
from axiscope.ops.registry import expect

_SWAP_HEADS_AND_POSITIONS = (0, 2, 1, 3)


def by_head(emit: Emit, x: Node, heads: int) -> Node:
    """With three axes, `x` is `[batch, positions, heads × features]`. With four, it stays as it is."""
    if x.type.rank == 4:
        return x
    expect(x.type.rank == 3, f"{x.type} has neither three axes nor four")
    expect(heads > 0 and x.type.shape[2] % heads == 0, f"{x.type} needs a number of heads that divides its last axis")
    split = emit("reshape", x, shape=(*x.type.shape[:2], heads, x.type.shape[2] // heads))
    return emit("permute_dims", split, axes=_SWAP_HEADS_AND_POSITIONS)


def by_position(emit: Emit, x: Node) -> Node:
    """The inverse of `by_head`."""
    batch, heads, positions, features = x.type.shape
    swapped = emit("permute_dims", x, axes=_SWAP_HEADS_AND_POSITIONS)
    return emit("reshape", swapped, shape=(batch, positions, heads * features))


def _repeated(emit: Emit, x: Node, heads: int) -> Node:
    """Each head of keys or values, once for every query head in its group."""
    batch, groups, *rest = x.type.shape
    if groups == heads:
        return x
    x = emit("reshape", x, shape=(batch, groups, 1, *rest))
    x = emit("broadcast_to", x, shape=(batch, groups, heads // groups, *rest))
    return emit("reshape", x, shape=(batch, heads, *rest))


class Attended(NamedTuple):
    result: Node
    stages: tuple[Node, Node, Node, Node]  # the scores as they are, capped, biased, and after the softmax


def attend(
    emit: Emit,
    query: Node,
    key: Node,
    value: Node,
    bias: Node | None = None,
    *,
    scale: float | None = None,
    cap: float = 0,
    sinks: Node | None = None,
    precision: str | None = None,
    may_hide_a_row: bool = False,
) -> Attended:
    """`bias` is -inf where a query may not see a key. `sinks` has one more score for each head, with no value."""
    expect(query.type.rank == key.type.rank == value.type.rank == 4, "its query, key and value differ in rank")
    (batch, heads, queries, features), (_, groups, keys, _), dtype = query.type.shape, key.type.shape, query.type.dtype
    fits = key.type.shape[:3] == value.type.shape[:3] and key.type.shape[0] == batch and dtype in FLOATS
    fits &= groups * features > 0 and heads % max(groups, 1) == 0
    expect(fits, f"the heads of its query {query.type}, key {key.type} and value {value.type} do not fit")
    scale = features**-0.5 if scale is None else scale
    expect(scale > 0 and cap >= 0, "its `scale` must be positive, and its `softcap` not negative")
    # Scaling both sides first keeps 16-bit products in range.
    left, right = (emit("multiply", x, math.sqrt(scale)) for x in (query, key))
    right = emit("permute_dims", _repeated(emit, right, heads), axes=(0, 1, 3, 2))
    scores = capped = emit("matmul", left, right)
    if cap:
        capped = emit("multiply", emit("tanh", emit("divide", scores, cap)), cap)
    biased = rows = emit("add", capped, bias) if bias else capped
    expect(biased.type == scores.type, f"its mask does not broadcast to {scores.type}")
    if sinks:
        column = broadcast(emit, reshaped(emit, sinks, (heads, 1, 1)), (batch, heads, queries, 1))
        rows = emit("concat", biased, column, axis=3)
    rows = emit.cast(rows, precision or dtype)
    weights = sliced(emit, emit.cast(emit("nn.softmax", rows, axis=-1), dtype), {3: slice(keys)})
    if bias and may_hide_a_row and not sinks:  # a query that sees no key gives zeros
        # Attention finds each row's largest score anyway, while the largest of a mask would need that mask in memory.
        rows = bias if bias.role == "constant" else rows
        hidden = emit("equal", emit("max", rows, axis=(rows.type.rank - 1,), keepdims=True), -math.inf)
        if hidden.role != "constant" or hidden.attributes["value"].any():
            weights = emit("where", hidden, 0, weights)
    return Attended(emit("matmul", weights, _repeated(emit, value, heads)), (scores, capped, biased, weights))


def rotated(emit: Emit, x: Node, cos: Node, sin: Node, *, interleaved: bool) -> Node:
    """`cos` and `sin` are `[batch or 1, positions, pairs]`. The features beyond those pairs stay as they are."""
    batch, _, length, features = x.type.shape
    fits = cos.type == sin.type and cos.type.rank == 3 and cos.type.shape[:2] in ((batch, length), (1, length))
    expect(fits, f"its cosines and sines are {cos.type}, which does not fit {x.type}")
    half = cos.type.shape[2]
    expect(0 < 2 * half <= features, f"{2 * half} of {features} features cannot be rotated in pairs")
    cos, sin = (emit("reshape", table, shape=(table.type.shape[0], 1, length, half)) for table in (cos, sin))
    cuts = (slice(0, 2 * half, 2), slice(1, 2 * half, 2)) if interleaved else (slice(half), slice(half, 2 * half))
    real, imaginary = (sliced(emit, x, {3: cut}) for cut in cuts)
    parts = [
        emit("subtract", emit("multiply", real, cos), emit("multiply", imaginary, sin)),
        emit("add", emit("multiply", real, sin), emit("multiply", imaginary, cos)),
    ]
    if interleaved:
        parts = [emit("reshape", stacked(emit, parts, 4), shape=(*x.type.shape[:3], 2 * half))]
    return joined(emit, [*parts, *([sliced(emit, x, {3: slice(2 * half, None)})] if 2 * half < features else [])], 3)
