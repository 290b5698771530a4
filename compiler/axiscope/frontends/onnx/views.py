"""Converters for the ONNX ops that make, measure, move and pick elements."""

import itertools
import math

import numpy as np

from axiscope.frontends.lowering.padding import pad
from axiscope.frontends.lowering.shapes import (
    broadcast,
    counting,
    depth_to_space,
    one_hot,
    picked,
    reshaped,
    sliced,
    space_to_depth,
)
from axiscope.frontends.onnx.calls import NodeCall, converts
from axiscope.frontends.onnx.storage import dtype_of
from axiscope.ir.graph import Node
from axiscope.ir.types import FLOATS, INTEGERS
from axiscope.ops.registry import broadcast_shapes, expect, normalize_axes, normalize_axis


@converts("Constant")
def _constant(call: NodeCall) -> Node:
    expect(len(call.unread) == 1, "it needs exactly one value")
    (name,) = call.unread
    if name == "value":
        return call.stored(call.attribute(name))
    expect(name.startswith(("value_int", "value_float")), f"`{name}` is not supported")
    return call.constant(np.array(call.attribute(name), "int64" if "int" in name else "float32"))


@converts("ConstantOfShape")
def _constant_of_shape(call: NodeCall) -> Node:
    tensor = call.attribute("value")
    expect(tensor is None or math.prod(tensor.dims) == 1, "its `value` must be one number")
    value = np.zeros((), "float32") if tensor is None else call.read(tensor)
    return call("full", shape=call.integers(0, "shape"), fill_value=value.item(), dtype=value.dtype.name)


@converts("Range")
def _range(call: NodeCall) -> Node:
    start, limit, step = (call.number(position, name) for position, name in enumerate(("start", "limit", "delta")))
    expect(step != 0 and math.isfinite((limit - start) / step + step), "the range has no end")
    call.choice("stash_type", 1)
    dtype = call.inputs[0].type.dtype
    if dtype in FLOATS:  # the distance is rounded as ONNX Runtime rounds it, which can decide the count
        count = math.ceil(float(np.float32(limit - start) if dtype == "float32" else limit - start) / step)
    else:
        count = -((start - limit) // step)
    return call("arange", start=start, step=step, count=max(count, 0), dtype=dtype)


@converts("Shape")
def _shape(call: NodeCall) -> Node:
    return call.constant(np.array(call.inputs[0].type.shape[call.attribute("start") : call.attribute("end")], "int64"))


@converts("Size")
def _size(call: NodeCall) -> Node:
    return call.constant(np.array(call.inputs[0].type.size, "int64"))


@converts("Reshape")
def _reshape(call: NodeCall) -> Node:
    x, shape = call.inputs[0], call.integers(1, "shape") or ()
    if not call.flag("allowzero"):
        expect(0 not in shape[x.type.rank :], "a 0 in its `shape` copies an axis that the data does not have")
        shape = tuple(size or x.type.shape[axis] for axis, size in enumerate(shape))
    return call("reshape", x, shape=shape)


@converts("Flatten")
def _flatten(call: NodeCall) -> Node:
    x, axis = call.inputs[0], call.attribute("axis", 1)
    expect(abs(axis) <= x.type.rank, f"there is no axis {axis}")
    return call("reshape", x, shape=(math.prod(x.type.shape[:axis]), math.prod(x.type.shape[axis:])))


@converts("Squeeze")
def _squeeze(call: NodeCall) -> Node:
    shape, given = call.inputs[0].type.shape, call.integers(1, "axes")
    ones = {axis for axis, size in enumerate(shape) if size == 1}
    axes = ones if given is None else set(normalize_axes(given, len(shape)))
    expect(axes <= ones, f"the axes {sorted(axes)} of {list(shape)} do not all have size 1")
    return call("reshape", call.inputs[0], shape=tuple(size for axis, size in enumerate(shape) if axis not in axes))


@converts("Unsqueeze")
def _unsqueeze(call: NodeCall) -> Node:
    shape, axes = list(call.inputs[0].type.shape), call.integers(1, "axes") or ()
    for axis in sorted(normalize_axes(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return call("reshape", call.inputs[0], shape=tuple(shape))


@converts("Transpose")
def _transpose(call: NodeCall) -> Node:
    unchanged = tuple(range(call.inputs[0].type.rank))
    axes = call.attribute("perm", unchanged[::-1])
    return call.inputs[0] if axes == unchanged else call("permute_dims", call.inputs[0], axes=axes)


@converts("Expand")
def _expand(call: NodeCall) -> Node:
    x, shape = call.inputs[0], call.integers(1, "shape") or ()
    pairs = zip(x.type.shape[::-1], shape[::-1], strict=False)
    expect(all(1 in pair or pair[0] == pair[1] for pair in pairs), f"{x.type} does not expand to {list(shape)}")
    return call("broadcast_to", x, shape=broadcast_shapes(x.type.shape, shape))


@converts("Tile")
def _tile(call: NodeCall) -> Node:
    return call("tile", call.inputs[0], repeats=call.integers(1, "repeats"))


@converts("Concat")
def _concat(call: NodeCall) -> Node:
    return call("concat", *call.inputs, axis=call.attribute("axis"))


@converts("Split")
def _split(call: NodeCall) -> list[Node]:
    x, count = call.inputs[0], call.output_count
    axis = normalize_axis(call.attribute("axis", 0), x.type.rank)
    size, sizes = x.type.shape[axis], call.integers(1, "split")
    call.choice("num_outputs", count)
    if sizes is None:
        part = -(-size // count)
        sizes = (part,) * (count - 1) + (size - part * (count - 1) if call.opset >= 18 else part,)
    fits = len(sizes) == count and sum(sizes) == size and min(sizes) >= 0
    expect(fits, f"an axis of size {size} does not split into {count} parts of {list(sizes)}")
    return [sliced(call, x, {axis: slice(*ends)}) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]


@converts("Slice")
def _slice(call: NodeCall) -> Node:
    x, starts, ends = call.inputs[0], call.integers(1, "starts") or (), call.integers(2, "ends") or ()
    axes = normalize_axes(call.integers(3, "axes") or range(len(starts)), x.type.rank)
    steps = call.integers(4, "steps") or (1,) * len(starts)
    expect(len(starts) == len(ends) == len(axes) == len(steps), "its starts, ends, axes and steps differ in length")
    expect(all(steps), "a step is zero")
    # ONNX moves a start that lies before the axis to its first element. Python does not when it steps backwards.
    rows = zip(axes, starts, ends, steps, strict=True)
    return sliced(call, x, {axis: slice(max(start, -x.type.shape[axis]), end, step) for axis, start, end, step in rows})


@converts("Pad")
def _pad(call: NodeCall) -> Node:
    x, pads, given = call.inputs[0], call.integers(1, "pads") or (), call.integers(3, "axes")
    axes = normalize_axes(range(x.type.rank) if given is None else given, x.type.rank)
    expect(len(pads) == 2 * len(axes), "its `pads` need a start and an end for each axis")
    mode, value = call.choice("mode", "constant", "edge", "reflect", "wrap"), call.optional(2)
    fill = value if value and value.role != "constant" else call.number(2, "value")
    return pad(call, x, dict(zip(axes, zip(pads, pads[len(axes) :], strict=False), strict=True)), mode, fill)


@converts("Gather")
def _gather(call: NodeCall) -> Node:
    x, indices = call.inputs
    axis = normalize_axis(call.attribute("axis", 0), x.type.rank)
    size = x.type.shape[axis]
    if indices.role != "constant" or indices.type.dtype not in INTEGERS:
        return call("take", x, indices, axis=axis)
    values = indices.attributes["value"]
    for index in (values.min(), values.max()) if values.size else ():
        expect(-size <= index < size, f"the index {index} is out of range for axis {axis} of {x.type}")
    if indices.type.rank:
        return call("take", x, indices, axis=axis)
    start = values.item() % size
    row = sliced(call, x, {axis: slice(start, start + 1)})
    return call("reshape", row, shape=x.type.shape[:axis] + x.type.shape[axis + 1 :])


@converts("GatherElements")
def _gather_elements(call: NodeCall) -> Node:
    return call("gather_elements", *call.inputs, axis=call.attribute("axis", 0))


@converts("GatherND")
def _gather_nd(call: NodeCall) -> Node:
    return call("gather_nd", *call.inputs, batch_dims=call.attribute("batch_dims", 0))


@converts("Trilu")
def _trilu(call: NodeCall) -> Node:
    x, offsets = call.inputs[0], call.integers(1, "k") or (0,)
    expect(len(offsets) == 1, "its `k` must be one number")
    reach = max(x.type.shape, default=0)
    return call("triu" if call.flag("upper", True) else "tril", x, k=max(-reach, min(offsets[0], reach)))


@converts("DepthToSpace", "SpaceToDepth")
def _rearrange(call: NodeCall) -> Node:
    function = depth_to_space if call.op_type == "DepthToSpace" else space_to_depth
    channels_first = call.choice("mode", "DCR", "CRD") == "CRD"
    return function(call, call.inputs[0], call.attribute("blocksize"), channels_first=channels_first)


@converts("OneHot")
def _one_hot(call: NodeCall) -> Node:
    indices, depth, values = call.cast(call.inputs[0], "int64"), call.number(1, "depth"), call.inputs[2]
    expect(math.isfinite(depth) and values.type.shape == (2,), "it needs a depth and two values")
    if call.opset >= 11:
        indices = call("where", call("less", indices, 0), call("add", indices, int(depth)), indices)
    is_hot = one_hot(call, indices, int(depth), call.attribute("axis", -1))
    return call("where", is_hot, picked(call, values, 0, 1), picked(call, values, 0, 0))


@converts("EyeLike")
def _eye(call: NodeCall) -> Node:
    (shape, dtype), code = call.inputs[0].type, call.attribute("dtype")
    expect(len(shape) == 2, "it needs a matrix")
    is_diagonal = call("equal", counting(call, shape[0], 1, call.attribute("k", 0)), counting(call, shape[1]))
    return call.cast(is_diagonal, dtype_of(code) if code else dtype)


@converts("ReverseSequence")
def _reverse_sequence(call: NodeCall) -> Node:
    (x, lengths), time = call.inputs, call.choice("time_axis", 0, 1)
    expect(x.type.rank > 1 and call.attribute("batch_axis", 1) == 1 - time, "it needs a batch axis and a time axis")
    expect(lengths.type.shape == (x.type.shape[1 - time],), "it needs one length for each sequence")
    steps = counting(call, x.type.shape[time], x.type.rank - time - 1)
    ends = reshaped(call, lengths, (*lengths.type.shape, *(1,) * (x.type.rank - 2 + time)))
    sources = call("where", call("less", steps, ends), call("subtract", call("subtract", ends, 1), steps), steps)
    return call("gather_elements", x, broadcast(call, sources, x.type.shape), axis=time)
