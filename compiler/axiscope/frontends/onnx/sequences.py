"""Converters for the ops on sequences, whose lengths and positions must be known while reading."""

import itertools
from collections.abc import Iterable

import numpy as np

from axiscope.frontends.lowering.shapes import picked, sliced, stacked
from axiscope.frontends.onnx.calls import NodeCall, converts
from axiscope.frontends.onnx.tensors import SEQUENCE
from axiscope.ir.builder import MAX_OPERANDS
from axiscope.ir.graph import Node
from axiscope.ir.types import TensorType
from axiscope.ops.registry import expect, normalize_axis

# The first input of each is a sequence. No other input of any op is one.
SEQUENCE_READERS = ("SequenceAt", "SequenceLength", "SequenceInsert", "SequenceErase", "ConcatFromSequence")


def _sequence(items: Iterable[Node]) -> Node:
    kept = tuple(itertools.islice(items, MAX_OPERANDS + 1))
    expect(len(kept) <= MAX_OPERANDS, f"a sequence passes the limit of {MAX_OPERANDS:,} tensors")
    return Node("", TensorType((0,), "uint8"), SEQUENCE, kept)


@converts("SequenceConstruct", "SequenceEmpty")
def _construct(call: NodeCall) -> Node:
    call.attribute("dtype")  # an empty sequence takes that of its first tensor
    return _sequence(call.inputs)


@converts("SplitToSequence")
def _split(call: NodeCall) -> Node:
    x, split, keeps_axis = call.inputs[0], call.known(1, "split"), call.flag("keepdims", True)
    axis = normalize_axis(call.attribute("axis", 0), x.type.rank)
    size = x.type.shape[axis]
    if split is None and not keeps_axis:
        return _sequence(picked(call, x, axis, index) for index in range(size))
    sizes = call.integers(1, "split") or (1,)
    if split is not None and split.ndim:
        expect(min(sizes) >= 0 and sum(sizes) == size, f"an axis of size {size} does not split into {list(sizes)}")
        return _sequence(
            sliced(call, x, {axis: slice(*ends)}) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])
        )
    expect(sizes[0] > 0, "its `split` must be positive")
    return _sequence(sliced(call, x, {axis: slice(start, start + sizes[0])}) for start in range(0, size, sizes[0]))


@converts(*SEQUENCE_READERS)
def _read(call: NodeCall) -> Node:
    expect(call.inputs[0].op == SEQUENCE, "its first input must be a sequence that the model has built")
    items, inserts = list(call.inputs[0].operands), call.op_type == "SequenceInsert"
    if call.op_type == "SequenceLength":
        return call.constant(np.array(len(items), "int64"))
    if call.op_type == "ConcatFromSequence":
        axis = call.attribute("axis")
        return stacked(call, items, axis) if call.flag("new_axis") else call("concat", *items, axis=axis)
    position = call.integer(1 + inserts, "position", len(items) if inserts else -1)
    expect(-len(items) <= position < len(items) + inserts, f"a sequence of {len(items)} has no position {position}")
    if inserts:
        items.insert(position, call.inputs[1])
        return _sequence(items)
    item = items.pop(position)
    return item if call.op_type == "SequenceAt" else _sequence(items)
