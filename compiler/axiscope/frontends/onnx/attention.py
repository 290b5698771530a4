"""Converters for Attention and RotaryEmbedding."""

import math
from functools import partial, reduce

import numpy as np

from axiscope.frontends.lowering.heads import attend, by_head, by_position, rotated
from axiscope.frontends.onnx.calls import NodeCall, converts
from axiscope.frontends.onnx.storage import dtype_of
from axiscope.ir.graph import Node
from axiscope.ir.types import DTYPES, FLOATS, Shape
from axiscope.ops.registry import expect


def _laid_out_as_the_input(call: NodeCall, x: Node) -> Node:
    return x if call.inputs[0].type.rank == 4 else by_position(call, x)


@converts("Attention")
def _attention(call: NodeCall) -> list[Node]:
    expect(len({x.type.rank for x in call.inputs[:3]}) == 1, "its query, key and value differ in rank")
    counts = call.attribute("q_num_heads", 0), *[call.attribute("kv_num_heads", 0)] * 2
    query, key, value = (by_head(call, x, count) for x, count in zip(call.inputs, counts, strict=False))
    key, value = after_the_past(call, key, value, call.optional(4), call.optional(5))
    fits = counts[0] in (0, query.type.shape[1]) and counts[1] in (0, key.type.shape[1])
    expect(fits, f"the heads of its query {query.type}, key {key.type} and value {value.type} do not fit")
    bias, may_hide_a_row = _bias(call, (*query.type.shape[:3], key.type.shape[2]), query.type.dtype)
    precision = call.choice("softmax_precision", None, 1, 10, 11, 16)
    result, stages = attend(
        call,
        query,
        key,
        value,
        bias,
        scale=call.attribute("scale"),
        cap=call.attribute("softcap", 0.0),
        precision=precision and dtype_of(precision),
        may_hide_a_row=may_hide_a_row,
    )
    return [_laid_out_as_the_input(call, result), key, value, stages[call.choice("qk_matmul_output_mode", 0, 1, 2, 3)]]


def after_the_past(
    call: NodeCall, key: Node, value: Node, past_key: Node | None, past_value: Node | None
) -> tuple[Node, Node]:
    expect((past_key is None) == (past_value is None), "`past_key` and `past_value` must come together")
    if past_key and past_value:
        return call("concat", past_key, key, axis=2), call("concat", past_value, value, axis=2)
    return key, value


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
    x, positions = by_head(call, call.inputs[0], call.attribute("num_heads", 0)), call.optional(3)
    width = call.attribute("rotary_embedding_dim", 0) or x.type.shape[3]
    cos, sin = (call("take", table, positions, axis=0) if positions else table for table in call.inputs[1:3])
    expect(0 < width <= x.type.shape[3] and width % 2 == 0, f"{width} features cannot be rotated in pairs")
    expect(cos.type.shape[-1:] == (width // 2,), f"its cosines and sines are {cos.type}, for {width} features")
    return _laid_out_as_the_input(call, rotated(call, x, cos, sin, interleaved=call.flag("interleaved")))
