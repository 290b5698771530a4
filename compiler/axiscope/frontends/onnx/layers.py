"""Converters for the ONNX ops that combine elements: products and reductions."""

import math

from axiscope.frontends.lowering import norms
from axiscope.frontends.lowering.activations import scaled
from axiscope.frontends.lowering.ordering import position_of_extreme, top_k
from axiscope.frontends.lowering.products import einsum
from axiscope.frontends.lowering.running import running_product
from axiscope.frontends.lowering.shapes import counting, onto, sliced
from axiscope.frontends.onnx.calls import NodeCall, converts
from axiscope.ir.graph import Node
from axiscope.ops.registry import expect, normalize_axis

_REDUCTIONS = {f"Reduce{name}": name.lower() for name in ("Max", "Mean", "Min", "Prod", "Sum")}
# The op before the sum, and the one after it.
_SUMS = {
    "ReduceL1": ("abs", None),
    "ReduceL2": ("square", "sqrt"),
    "ReduceLogSum": (None, "log"),
    "ReduceSumSquare": ("square", None),
}


@converts("MatMul")
def _matmul(call: NodeCall) -> Node:
    return call("matmul", *call.inputs)


@converts("Gemm")
def _gemm(call: NodeCall) -> Node:
    return gemm(call, call.inputs[0], call.inputs[1], call.optional(2))


def gemm(call: NodeCall, left: Node, right: Node, bias: Node | None) -> Node:
    def oriented(x: Node, flag: str) -> Node:
        *batch, rows, columns = range(max(x.type.rank, 2))
        return call("permute_dims", x, axes=(*batch, columns, rows)) if call.flag(flag) and x.type.rank > 1 else x

    expect(right.type.rank == 2 and (left.type.rank == 2 or call.opset >= 29), "it needs two matrices")
    matrices = oriented(left, "transA"), oriented(right, "transB")
    product = scaled(call, call("matmul", *matrices), call.attribute("alpha", 1.0))
    beta = call.attribute("beta", 1.0)
    return product if bias is None or beta == 0 else onto(call, "add", product, scaled(call, bias, beta))


@converts("Einsum")
def _einsum(call: NodeCall) -> Node:
    return einsum(call, call.attribute("equation"), call.inputs)


@converts(*_REDUCTIONS, *_SUMS, "ReduceLogSumExp")
def _reduce(call: NodeCall) -> Node:
    x, keepdims = call.inputs[0], call.flag("keepdims", True)
    default = () if call.flag("noop_with_empty_axes") else tuple(range(x.type.rank))
    axes = call.integers(1, "axes") or default
    if call.op_type in _REDUCTIONS:
        return call(_REDUCTIONS[call.op_type], x, axis=axes, keepdims=keepdims)
    if call.op_type == "ReduceLogSumExp":
        return norms.log_sum_exp(call, x, axes, keepdims)
    before, after = _SUMS[call.op_type]
    total = call("sum", call(before, call.widened(x)) if before else call.widened(x), axis=axes, keepdims=keepdims)
    return call("astype", call(after, total) if after else total, dtype=x.type.dtype)


@converts("ArgMax", "ArgMin")
def _position_of_extreme(call: NodeCall) -> Node:
    how = {"keepdims": call.flag("keepdims", True), "last": call.flag("select_last_index")}
    return position_of_extreme(call, call.inputs[0], call.attribute("axis", 0), largest=call.op_type == "ArgMax", **how)


@converts("TopK")
def _top_k(call: NodeCall) -> list[Node]:
    call.flag("sorted", True)  # without it, any order will do
    k, axis = call.integer(1, "k"), call.attribute("axis", -1)
    return list(top_k(call, call.inputs[0], k, axis, largest=call.flag("largest", True)))


@converts("CumSum", "CumProd")
def _running(call: NodeCall) -> Node:
    x, axes = call.inputs[0], call.integers(1, "axis") or ()
    expect(len(axes) == 1, "its `axis` must be one number")
    axis = normalize_axis(axes[0], x.type.rank)
    order = {axis: slice(None, None, -1 if call.flag("reverse") else 1)}
    x, exclusive = sliced(call, x, order), call.flag("exclusive")
    if call.op_type == "CumProd":
        return sliced(call, running_product(call, x, axis, exclusive=exclusive), order)
    return sliced(call, call("cumsum", x, axis=axis, exclusive=exclusive), order)


@converts("Softmax", "LogSoftmax", "Hardmax")
def _softmax(call: NodeCall) -> Node:
    x, shape = call.inputs[0], call.inputs[0].type.shape
    axis = call.attribute("axis", -1 if call.opset >= 13 else 1)
    first = normalize_axis(axis, x.type.rank)
    if call.opset < 13:  # all the axes from that one on count as one
        axis = first
        x = call("reshape", x, shape=(*shape[:axis], math.prod(shape[axis:])))
    if call.op_type == "Hardmax":
        best = position_of_extreme(call, x, axis, largest=True, keepdims=True)
        result = call.cast(
            call("equal", counting(call, x.type.shape[axis], x.type.rank - first - 1), best), x.type.dtype
        )
    else:
        result = call("nn.softmax" if call.op_type == "Softmax" else "nn.log_softmax", x, axis=axis)
    return call("reshape", result, shape=shape)
