"""Converters for the ONNX ops that write at positions."""

from axiscope.frontends.lowering.scatters import Reduction, scatter_elements, scatter_nd
from axiscope.frontends.lowering.shapes import broadcast, counting, filled, reshaped, resized
from axiscope.frontends.onnx.calls import NodeCall, converts
from axiscope.ir.graph import Node
from axiscope.ops.registry import expect, normalize_axis

_REDUCTIONS: dict[str, Reduction] = {
    "none": "replace",
    "add": "add",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
}


@converts("ScatterElements", "ScatterND")
def _scatter(call: NodeCall) -> Node:
    (data, indices, updates), reduction = call.inputs, _REDUCTIONS[call.choice("reduction", *_REDUCTIONS)]
    if call.op_type == "ScatterND":
        return scatter_nd(call, data, indices, updates, reduction)
    return scatter_elements(call, data, indices, updates, call.attribute("axis", 0), reduction)


@converts("TensorScatter")
def _tensor_scatter(call: NodeCall) -> Node:
    cache, update = call.inputs[:2]
    axis = normalize_axis(call.attribute("axis", -2), cache.type.rank)
    expect(axis > 0, "its `axis` must not be the batch")
    starts = call.optional(2) or filled(call, cache.type.shape[:1], 0, "int64")
    return written(call, cache, update, starts, axis, wraps=call.choice("mode", "linear", "circular") == "circular")


def written(call: NodeCall, cache: Node, update: Node, starts: Node, axis: int, *, wraps: bool = False) -> Node:
    """`cache`, with `update` in it from each sequence's own start. Unless it `wraps`, it must fit, or the run fails."""
    shape = cache.type.shape
    fits = update.type.rank == len(shape) and resized(update.type.shape, axis, shape[axis]) == shape
    expect(fits and update.type.shape[axis] <= shape[axis], f"the update {update.type} does not fit {cache.type}")
    expect(starts.type == (shape[:1], "int64"), "it needs one int64 position for each sequence")
    if not (count := update.type.shape[axis]):
        return cache
    if not wraps:
        room = shape[axis] - count + 1
        starts = call("checked_positions", call("where", call("less", starts, 0), room, starts), sizes=(room,))
    first = reshaped(call, starts, (shape[0], *(1,) * (len(shape) - 1)))
    offsets = call(
        "floor_mod", call("subtract", counting(call, shape[axis], len(shape) - axis - 1), first), shape[axis]
    )
    if count > 1:
        update = call("gather_elements", update, broadcast(call, call("minimum", offsets, count - 1), shape), axis=axis)
    return call("where", call("less", offsets, count), update, cache)
