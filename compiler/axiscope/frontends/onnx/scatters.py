"""Converters for the ONNX ops that write at positions."""

from axiscope.frontends.lowering.scatters import Reduction, scatter_elements, scatter_nd, scatter_rows
from axiscope.frontends.lowering.shapes import filled
from axiscope.frontends.onnx.calls import NodeCall, converts
from axiscope.ir.graph import Node
from axiscope.ops.registry import expect, normalize_axis

_REDUCTIONS: dict[str, Reduction] = {
    "none": "replace",
    "add": "add",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
    "mean": "mean",
}


@converts("Scatter", "ScatterElements", "ScatterND")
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
    return scatter_rows(
        call, cache, update, starts, axis, wraps=call.choice("mode", "linear", "circular") == "circular"
    )
