"""Converters for Attention and RotaryEmbedding. They are written out as a model's own code would, and shard alike."""

import math
from functools import partial, reduce

import numpy as np

from axiscope.frontends.lowering.shapes import sliced
from axiscope.frontends.onnx.calls import NodeCall, converts
from axiscope.frontends.onnx.storage import dtype_of
from axiscope.ir.graph import Node
from axiscope.ir.types import DTYPES, FLOATS, Shape
from axiscope.ops.registry import expect

_SWAP_HEADS_AND_POSITIONS = (0, 2, 1, 3)


def _by_head(call: NodeCall, x: Node, heads: int) -> Node:
    """`x` as [batch, heads, positions, features]. With three axes, it is [batch, positions, heads × features]."""
    if x.type.rank == 4:
        return x
    expect(x.type.rank == 3, f"{x.type} has neither three axes nor four")
    expect(heads > 0 and x.type.shape[2] % heads == 0, f"{x.type} needs a number of heads that divides its last axis")
    split = call("reshape", x, shape=(*x.type.shape[:2], heads, x.type.shape[2] // heads))
    return call("permute_dims", split, axes=_SWAP_HEADS_AND_POSITIONS)


def _laid_out_as_the_input(call: NodeCall, x: Node) -> Node:
    if call.inputs[0].type.rank == 4:
        return x
    batch, heads, positions, features = x.type.shape
    swapped = call("permute_dims", x, axes=_SWAP_HEADS_AND_POSITIONS)
    return call("reshape", swapped, shape=(batch, positions, heads * features))


def _repeated(call: NodeCall, x: Node, heads: int) -> Node:
    """Each head of keys or values, once for every query head in its group."""
    batch, groups, *rest = x.type.shape
    if groups == heads:
        return x
    x = call("reshape", x, shape=(batch, groups, 1, *rest))
    x = call("broadcast_to", x, shape=(batch, groups, heads // groups, *rest))
    return call("reshape", x, shape=(batch, heads, *rest))


@converts("Attention")
def _attention(call: NodeCall) -> list[Node]:
    expect(len({x.type.rank for x in call.inputs[:3]}) == 1, "its query, key and value differ in rank")
    counts = call.attribute("q_num_heads", 0), *[call.attribute("kv_num_heads", 0)] * 2
    query, key, value = (_by_head(call, x, count) for x, count in zip(call.inputs, counts, strict=False))
    past_key, past_value = call.optional(4), call.optional(5)
    expect((past_key is None) == (past_value is None), "`past_key` and `past_value` must come together")
    if past_key and past_value:
        key, value = call("concat", past_key, key, axis=2), call("concat", past_value, value, axis=2)
    (batch, heads, _, features), groups, dtype = query.type.shape, key.type.shape[1], query.type.dtype
    fits = key.type.shape[:3] == value.type.shape[:3] and key.type.shape[0] == batch and dtype in FLOATS
    fits &= counts[0] in (0, heads) and counts[1] in (0, groups) and groups * features > 0 and heads % groups == 0
    expect(fits, f"the heads of its query {query.type}, key {key.type} and value {value.type} do not fit")

    scale, cap = call.attribute("scale", features**-0.5), call.attribute("softcap", 0.0)
    expect(scale > 0 and cap >= 0, "its `scale` must be positive, and its `softcap` not negative")
    # Scaling both sides first keeps 16-bit products in range.
    left, right = (call("multiply", x, math.sqrt(scale)) for x in (query, key))
    right = call("permute_dims", _repeated(call, right, heads), axes=(0, 1, 3, 2))
    scores = capped = call("matmul", left, right)
    if cap:
        capped = call("multiply", call("tanh", call("divide", scores, cap)), cap)
    bias, may_hide_a_row = _bias(call, scores.type.shape, dtype)
    biased = call("add", capped, bias) if bias else capped
    expect(biased.type == scores.type, f"its mask does not broadcast to {scores.type}")

    precision = call.choice("softmax_precision", None, 1, 10, 11, 16)
    widened = call("astype", biased, dtype=dtype_of(precision) if precision else dtype)
    weights = call("astype", call("nn.softmax", widened, axis=-1), dtype=dtype)
    if bias and may_hide_a_row:  # a query that sees no key gives zeros
        # Attention finds each row's largest score anyway, while the largest of a mask would need that mask in memory.
        rows = bias if bias.role == "constant" else widened
        hidden = call("equal", call("max", rows, axis=(rows.type.rank - 1,), keepdims=True), -math.inf)
        if hidden.role != "constant" or hidden.attributes["value"].any():
            weights = call("where", hidden, 0, weights)
    result = _laid_out_as_the_input(call, call("matmul", weights, _repeated(call, value, heads)))
    return [result, key, value, (scores, capped, biased, weights)[call.choice("qk_matmul_output_mode", 0, 1, 2, 3)]]


def _bias(call: NodeCall, scores: Shape, dtype: str) -> tuple[Node | None, bool]:
    """What is added to the scores, with -inf where a query may not see a key, and whether a whole row may be -inf."""
    batch, _, queries, keys = scores
    mask, past, lengths = call.optional(3), call.optional(4), call.optional(6)
    expect(not (past and lengths), "it has both `past_key` and `nonpad_kv_seqlen`")
    before, after = call.attribute("left_window_size", -1), call.attribute("right_window_size", -1)
    expect(min(before, after) >= -1, "a window's size must be -1 or more")
    after = 0 if call.flag("is_causal") else after
    key_positions = call("arange", start=0, step=1, count=keys, dtype="int64")
    offset = past.type.shape[2] if past else 0
    positions = call("arange", start=offset, step=1, count=queries, dtype="int64")
    positions = call("reshape", positions, shape=(queries, 1))
    visible, bias = [], call.constant(np.zeros((), DTYPES[dtype]))
    if lengths:
        expect(lengths.type == ((batch,), "int64"), "`nonpad_kv_seqlen` needs one int64 for each sequence")
        lengths = call("reshape", lengths, shape=(batch, 1, 1, 1))
        positions = call("add", positions, call("subtract", lengths, queries))
        visible.append(call("less", key_positions, lengths))
    for test, move, reach in ("greater_equal", "subtract", before), ("less_equal", "add", after):
        if 0 <= reach < queries + keys:
            visible.append(call(test, key_positions, call(move, positions, reach)))
    if mask and mask.type.dtype == "bool":
        visible.append(_padded(call, mask, keys, False))
    elif mask:
        expect(mask.type.dtype in FLOATS, "its mask must be boolean or floating-point")
        bias = _padded(call, call("astype", mask, dtype=dtype), keys, -math.inf)
    if visible:
        bias = call("where", reduce(partial(call, "logical_and"), visible), bias, -math.inf)
    return bias if visible or mask else None, bool(mask or lengths or before >= 0)


def _padded(call: NodeCall, mask: Node, keys: int, hidden: float) -> Node:
    """A mask for all the keys. One that is too short hides the last ones."""
    expect(mask.type.rank and mask.type.shape[-1] <= keys, f"its mask {mask.type} does not fit {keys} keys")
    *leading, length = mask.type.shape
    if length == keys:
        return mask
    expect(length != 1, "ONNX leaves open whether a mask for one key is repeated or padded")
    padding = call("full", shape=(*leading, keys - length), fill_value=hidden, dtype=mask.type.dtype)
    return call("concat", mask, padding, axis=len(leading))


@converts("RotaryEmbedding")
def _rotary_embedding(call: NodeCall) -> Node:
    x, positions = _by_head(call, call.inputs[0], call.attribute("num_heads", 0)), call.optional(3)
    batch, _, length, features = x.type.shape
    width = call.attribute("rotary_embedding_dim", 0) or features
    expect(0 < width <= features and width % 2 == 0, f"{width} of {features} features cannot be rotated in pairs")
    half, interleaved = width // 2, call.flag("interleaved")

    def per_position(table: Node) -> Node:
        rows = call("take", table, positions, axis=0) if positions else table
        fits = rows.type.shape in ((batch, length, half), (1, length, half))
        expect(fits, f"its cosines and sines are {rows.type}, where {[batch, length, half]} is needed")
        return call("reshape", rows, shape=(rows.type.shape[0], 1, length, half))

    cos, sin = map(per_position, call.inputs[1:3])
    cuts = (slice(0, width, 2), slice(1, width, 2)) if interleaved else (slice(half), slice(half, width))
    real, imaginary = (sliced(call, x, {3: cut}) for cut in cuts)
    parts = [
        call("subtract", call("multiply", real, cos), call("multiply", imaginary, sin)),
        call("add", call("multiply", real, sin), call("multiply", imaginary, cos)),
    ]
    if interleaved:
        pairs = call("concat", *(call("reshape", y, shape=(*y.type.shape, 1)) for y in parts), axis=4)
        parts = [call("reshape", pairs, shape=(*x.type.shape[:3], width))]
    rest = [sliced(call, x, {3: slice(width, None)})] if width < features else []
    return _laid_out_as_the_input(call, call("concat", *parts, *rest, axis=3))
