"""Converters for ONNX Runtime's attentions and its rotary embedding."""

import math
from functools import partial, reduce

import numpy as np

from axiscope.frontends.lowering.heads import attend, by_head, by_position, rotated
from axiscope.frontends.lowering.padding import pad
from axiscope.frontends.lowering.scatters import scatter_rows
from axiscope.frontends.lowering.shapes import counting, filled, onto, picked, reshaped, sliced, stacked
from axiscope.frontends.onnx.attention import after_the_past
from axiscope.frontends.onnx.calls import MICROSOFT, NodeCall, converts, support
from axiscope.frontends.onnx.quantized import scaled_product
from axiscope.ir.graph import Node
from axiscope.ir.types import DTYPES, INTEGERS, Shape
from axiscope.ops.registry import expect


def _parts(call: NodeCall, x: Node, widths: Shape) -> list[Node]:
    """Of the last axis."""
    fits = len(widths) == 3 and min(widths) > 0 and x.type.shape[-1:] == (sum(widths),)
    expect(fits, f"{x.type} does not divide into a query, a key and a value")
    starts = (sum(widths[:at]) for at in range(3))
    return [sliced(call, x, {x.type.rank - 1: slice(at, at + n)}) for at, n in zip(starts, widths, strict=True)]


@converts("Attention", "QAttention", domain=MICROSOFT)
def _projected_attention(call: NodeCall) -> list[Node]:
    if call.op_type == "QAttention":
        x, weight, _, x_scale, weight_scale = call.takes(5, 9)
        projected = scaled_product(call, x, weight, x_scale, weight_scale, call.optional(6), call.optional(7))
        mask, past, bias = call.optional(5), call.optional(8), None
    else:
        projected = call("matmul", *call.takes(2, 6))
        mask, past, bias = call.optional(3), call.optional(4), call.optional(5)
    expect(projected.type.rank == 3, "its input needs three axes")
    projected = onto(call, "add", projected, shift) if (shift := call.optional(2)) else projected
    for name in ("do_rotary", "past_present_share_buffer"):
        call.choice(name, 0)
    call.attribute("rotary_embedding_dim")  # it matters only with `do_rotary`
    heads, widths = (
        call.attribute("num_heads", 0),
        call.attribute("qkv_hidden_sizes", (projected.type.shape[2] // 3,) * 3),
    )
    query, key, value = (by_head(call, x, heads) for x in _parts(call, projected, widths))
    if past:
        expect(past.type.rank == 5 and past.type.shape[0] == 2, "its `past` must hold a key and a value")
        key, value = after_the_past(call, key, value, picked(call, past, 0, 0), picked(call, past, 0, 1))
    result = _masked_attention(call, query, key, value, mask, bias, key.type.shape[2] - query.type.shape[2])
    return [result, stacked(call, (key, value), 0)] if 1 in call.wanted else [result]


@converts("MultiHeadAttention", domain=MICROSOFT)
def _multi_head_attention(call: NodeCall) -> list[Node]:
    (query,), key, value = call.takes(1, 8), call.optional(1), call.optional(2)
    heads, shift = call.attribute("num_heads", 0), call.optional(3)
    if key and value:
        given = [query, key, value]
    else:  # packed, as [batch, positions, heads, 2 or 3, features]
        packed = key or query
        expect(packed.type.rank == 5 and packed.type.shape[3] == 3 - bool(key), "its key or its value is missing")
        parts = [picked(call, packed, 3, at) for at in range(packed.type.shape[3])]
        given = [query] * bool(key) + [
            reshaped(call, x, (*x.type.shape[:2], math.prod(x.type.shape[2:]))) for x in parts
        ]
    expect(given[0].type.rank == 3, "its query needs three axes")
    if shift:  # keys and values that come by head have had theirs
        width = given[0].type.shape[2]
        shifts = _parts(call, shift, (width, width, shift.type.size - 2 * width))
        given = [onto(call, "add", x, own) if x.type.rank == 3 else x for x, own in zip(given, shifts, strict=True)]
    query, key, value = (by_head(call, x, heads) for x in given)
    fresh = key.type.shape[2]
    key, value = after_the_past(call, key, value, call.optional(6), call.optional(7))
    offset = key.type.shape[2] - fresh
    return [_masked_attention(call, query, key, value, call.optional(4), call.optional(5), offset), key, value]


def _masked_attention(
    call: NodeCall, query: Node, key: Node, value: Node, mask: Node | None, bias: Node | None, offset: int
) -> Node:
    """A padded key gets a large negative score, and one that lies in the future none at all."""
    (batch, _, queries, _), keys, dtype = query.type.shape, key.type.shape[2], query.type.dtype
    penalty, terms = call.attribute("mask_filter_value", -10000.0), [bias] if bias else []
    zero = call.constant(np.zeros((), DTYPES[dtype]))
    if mask:
        terms.append(call("where", _unpadded(call, mask, batch, queries, keys), zero, penalty))
    if call.flag("unidirectional") and queries > 1:
        is_seen = call("less_equal", counting(call, keys), counting(call, queries, 1, offset))
        terms.append(call("where", is_seen, zero, -math.inf))
    total = reduce(partial(call, "add"), terms) if terms else None
    return by_position(call, attend(call, query, key, value, total, scale=call.attribute("scale", 0.0) or None).result)


def _unpadded(call: NodeCall, mask: Node, batch: int, queries: int, keys: int) -> Node:
    expect(mask.type.dtype in INTEGERS, "its mask must be integers")
    if mask.type.shape in ((batch, keys), (batch, queries, keys)):
        return reshaped(call, call("greater", mask, 0), (batch, 1, queries if mask.type.rank == 3 else 1, keys))
    support(mask.type.shape in ((batch,), (2 * batch,)), f"a mask of {mask.type} is not supported")
    ends = reshaped(call, call.cast(mask, "int64"), (-1, batch, 1, 1, 1))  # and then the starts
    is_seen = call("less", counting(call, keys), picked(call, ends, 0, 0))
    if mask.type.size == batch:
        return is_seen
    return call("logical_and", is_seen, call("greater_equal", counting(call, keys), picked(call, ends, 0, 1)))


@converts("GroupQueryAttention", domain=MICROSOFT)
def _group_query_attention(call: NodeCall) -> list[Node]:
    """Each sequence has its own length, and its new keys follow its own last one in the cache."""
    (packed,), heads, groups = call.takes(1, 12), call.attribute("num_heads", 0), call.attribute("kv_num_heads", 0)
    expect(packed.type.rank == 3 and min(heads, groups) > 0, "it needs three axes and positive numbers of heads")
    if call.optional(1):
        given = [packed, call.required(1), call.required(2)]
    else:
        features = packed.type.shape[2] // (heads + 2 * groups)
        given = _parts(call, packed, (heads * features, groups * features, groups * features))
    query, key, value = (by_head(call, x, count) for x, count in zip(given, (heads, groups, groups), strict=True))
    (batch, _, count, _), last = query.type.shape, call.required(5)
    support(key.type.shape[2] == count, "its keys are not those of its queries")
    expect(last.type.size == batch and last.type.dtype in INTEGERS, "it needs one length for each sequence")
    lengths = call("add", reshaped(call, call.cast(last, "int64"), (batch,)), 1)
    starts = call("maximum", call("subtract", lengths, count), 0)  # a first prompt may be padded
    positions = call("add", reshaped(call, starts, (batch, 1)), counting(call, count))
    is_interleaved = call.flag("rotary_interleaved")
    if call.flag("do_rotary"):
        cos, sin = (call("take", call.required(at), call.optional(9) or positions, axis=0) for at in (7, 8))
        query, key = (rotated(call, x, cos, sin, interleaved=is_interleaved) for x in (query, key))
    if call.optional(3) or call.optional(4):
        key, value = (_cached(call, call.required(at), x, starts) for at, x in ((3, key), (4, value)))

    places, own = counting(call, key.type.shape[2]), reshaped(call, positions, (batch, 1, count, 1))
    is_seen = call("less", places, reshaped(call, lengths, (batch, 1, 1, 1)))
    if call.flag("causal", True):
        is_seen = call("logical_and", is_seen, call("less_equal", places, own))
    if (window := call.attribute("local_window_size", -1)) >= 0:
        is_seen = call("logical_and", is_seen, call("greater", places, call("subtract", own, window)))
    bias = call.optional(10) or call.constant(np.zeros((), DTYPES[query.type.dtype]))
    if bias.type.rank == 4:  # it may end where the longest sequence does
        bias = pad(call, bias, {3: (0, key.type.shape[2] - bias.type.shape[3])})
    is_smooth = call.choice("smooth_softmax", -1, 0, 1) == 1
    for name, plain in (
        ("qk_output", 0),
        ("sliding_window_cache", 0),
        ("k_quant_type", "NONE"),
        ("v_quant_type", "NONE"),
    ):
        call.choice(name, plain)
    attended = attend(
        call,
        query,
        key,
        value,
        call("where", is_seen, bias, -math.inf),
        scale=call.attribute("scale", 0.0) or None,
        cap=call.attribute("softcap", 0.0),
        sinks=call.optional(11) or (filled(call, (heads,), 0, query.type.dtype) if is_smooth else None),
        may_hide_a_row=True,
    )
    return [by_position(call, attended.result), key, value]


def _cached(call: NodeCall, past: Node, fresh: Node, starts: Node) -> Node:
    """A past that has no room grows to the total length. If that comes from data, it grows by the new positions."""
    expect(past.type.rank == 4, "its past needs four axes")
    is_known = call.required(6).role == "constant"
    total = call.integer(6, "total_sequence_length") if is_known else past.type.shape[2] + fresh.type.shape[2]
    return scatter_rows(call, pad(call, past, {2: (0, max(total - past.type.shape[2], 0))}), fresh, starts, 2)


@converts("RotaryEmbedding", domain=MICROSOFT)
def _rotary_embedding(call: NodeCall) -> Node:
    given, positions, *tables = call.takes(4, 4)
    expect(given.type.rank in (3, 4) and tables[0].type.rank == 2 and tables[0].type.size, "a rank is wrong")
    heads, width = call.attribute("num_heads", 0), call.attribute("rotary_embedding_dim", 0)
    call.choice("scale", 1.0)
    call.choice("is_packed_batching", 0)
    x = by_head(call, given, heads or given.type.shape[2] // (2 * tables[0].type.shape[1]))
    if positions.type.shape in ((), (1,)):  # that of the first
        positions = reshaped(call, call("add", call.cast(positions, "int64"), counting(call, x.type.shape[2])), (1, -1))
    pairs = (width or x.type.shape[3]) // 2
    expect(0 < pairs <= tables[0].type.shape[1], f"its cosines and sines do not cover {2 * pairs} features")
    cos, sin = (call("take", sliced(call, table, {1: slice(pairs)}), positions, axis=0) for table in tables)
    result = rotated(call, x, cos, sin, interleaved=call.flag("interleaved"))
    return result if given.type.rank == 4 else by_position(call, result)
