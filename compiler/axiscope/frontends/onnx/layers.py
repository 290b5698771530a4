"""Converters for the ONNX ops that combine elements: products, windows, reductions and norms."""

import math
from typing import Any

from axiscope.frontends.onnx.calls import NodeCall, converts
from axiscope.frontends.onnx.views import sliced
from axiscope.ir.graph import Node
from axiscope.ir.types import FLOATS, Shape, working_dtype
from axiscope.ops.registry import expect, normalize_axis

_REDUCTIONS = {f"Reduce{name}": name.lower() for name in ("Max", "Mean", "Min", "Prod", "Sum")}
# The op before the sum, and the one after it.
_SUMS = {"ReduceL1": ("abs", None), "ReduceL2": ("square", "sqrt"), "ReduceSumSquare": ("square", None)}


def _widened(call: NodeCall, x: Node) -> Node:
    """`x` in a type whose squares do not overflow early."""
    return call.apply("astype", x, dtype=working_dtype(x.type.dtype))


def _per_channel(call: NodeCall, vector: Node, x: Node) -> Node:
    """`vector`, shaped to broadcast along axis 1 of `x`."""
    expect(vector.type.shape == x.type.shape[1:2], f"{vector.type} does not have one value per channel of {x.type}")
    return call.apply("reshape", vector, shape=vector.type.shape + (1,) * (x.type.rank - 2))


def _onto(call: NodeCall, op: str, x: Node, other: Node) -> Node:
    """A binary op in which only `other` may be broadcast."""
    result = call.apply(op, x, other)
    expect(result.type == x.type, f"{other.type} does not broadcast to {x.type}")
    return result


@converts("MatMul")
def _matmul(call: NodeCall) -> Node:
    return call.apply("matmul", *call.inputs)


@converts("Gemm")
def _gemm(call: NodeCall) -> Node:
    def scaled(x: Node, factor: float) -> Node:
        return x if factor == 1 else call.apply("multiply", x, factor)

    def oriented(x: Node, flag: str) -> Node:
        *batch, rows, columns = range(max(x.type.rank, 2))
        return call.apply("permute_dims", x, axes=(*batch, columns, rows)) if call.flag(flag) and x.type.rank > 1 else x

    left, right = call.inputs[:2]
    expect(right.type.rank == 2 and (left.type.rank == 2 or call.opset >= 29), "it needs two matrices")
    matrices = oriented(left, "transA"), oriented(right, "transB")
    product = scaled(call.apply("matmul", *matrices), call.attribute("alpha", 1.0))
    bias, beta = call.optional(2), call.attribute("beta", 1.0)
    return product if bias is None or beta == 0 else _onto(call, "add", product, scaled(bias, beta))


def _window(call: NodeCall, size: Shape, ceil_mode: bool = False) -> dict[str, Any]:
    """The strides, padding and dilation of a window of this size."""
    space = call.inputs[0].type.shape[2:]
    strides, dilation = (call.attribute(name, (1,) * len(space)) for name in ("strides", "dilations"))
    padding = call.attribute("pads", (0,) * 2 * len(space))
    mode = call.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    expect(mode == "NOTSET" or not any(padding), "it has both `auto_pad` and `pads`")
    expect(mode != "VALID" or not ceil_mode, "`ceil_mode` with `auto_pad` = 'VALID' is not supported")
    if mode.startswith("SAME") and all(strides):
        axes = zip(space, size, strides, dilation, strict=False)
        totals = [max((taps - 1) * gap - (extent - 1) % stride, 0) for extent, taps, stride, gap in axes]
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        padding = (*less, *more) if mode == "SAME_UPPER" else (*more, *less)
    return {"strides": strides, "padding": padding, "dilation": dilation}


@converts("Conv")
def _conv(call: NodeCall) -> Node:
    data, weight, bias = *call.inputs[:2], call.optional(2)
    window = _window(call, call.choice("kernel_shape", weight.type.shape[2:]))
    result = call.apply("nn.conv", data, weight, **window, groups=call.attribute("group", 1))
    return result if bias is None else call.apply("add", result, _per_channel(call, bias, result))


@converts("MaxPool", "AveragePool")
def _pool(call: NodeCall) -> Node:
    size, ceil_mode = call.attribute("kernel_shape"), call.flag("ceil_mode")
    window = {"pool_size": size, **_window(call, size, ceil_mode), "ceil_mode": ceil_mode}
    if call.op_type == "AveragePool":
        counts_padding = call.flag("count_include_pad")
        # ONNX's reference counts what hangs over the end, and ONNX Runtime does not. Without dilation, PyTorch decides.
        disputed = counts_padding and ceil_mode and max(window["dilation"], default=1) > 1
        expect(not disputed, "runtimes disagree on `ceil_mode` with `count_include_pad` and `dilations`")
        return call.apply("nn.avg_pool", *call.inputs, **window, count_include_pad=counts_padding)
    call.attribute("storage_order")  # it matters only for the second output, which is refused
    return call.apply("nn.max_pool", *call.inputs, **window)


@converts("GlobalMaxPool", "GlobalAveragePool")
def _global_pool(call: NodeCall) -> Node:
    op, x = "max" if call.op_type == "GlobalMaxPool" else "mean", call.inputs[0]
    return call.apply(op, x, axis=tuple(range(2, x.type.rank)), keepdims=True)


@converts(*_REDUCTIONS, *_SUMS)
def _reduce(call: NodeCall) -> Node:
    x, keepdims = call.inputs[0], call.flag("keepdims", True)
    default = () if call.flag("noop_with_empty_axes") else tuple(range(x.type.rank))
    axes = call.integers(1, "axes") or default
    if call.op_type in _REDUCTIONS:
        return call.apply(_REDUCTIONS[call.op_type], x, axis=axes, keepdims=keepdims)
    before, after = _SUMS[call.op_type]
    total = call.apply("sum", call.apply(before, _widened(call, x)), axis=axes, keepdims=keepdims)
    return call.apply("astype", call.apply(after, total) if after else total, dtype=x.type.dtype)


@converts("ArgMax", "ArgMin")
def _position_of_extreme(call: NodeCall) -> Node:
    x = call.inputs[0]
    axis, last = normalize_axis(call.attribute("axis", 0), x.type.rank), call.flag("select_last_index")
    size = x.type.shape[axis]
    expect(size, "the axis is empty")
    extreme = call.apply(call.op_type[3:].lower(), x, axis=(axis,), keepdims=True)
    found = call.apply("logical_or", call.apply("equal", x, extreme), call.apply("not_equal", x, x))  # NaN wins
    positions = call.apply("arange", start=0, step=1, count=size, dtype="int64")
    positions = call.apply("reshape", positions, shape=(size,) + (1,) * (x.type.rank - axis - 1))
    candidates = call.apply("where", found, positions, 0 if last else size - 1)
    return call.apply("max" if last else "min", candidates, axis=(axis,), keepdims=call.flag("keepdims", True))


@converts("CumSum")
def _cumsum(call: NodeCall) -> Node:
    x, axes = call.inputs[0], call.integers(1, "axis") or ()
    expect(len(axes) == 1, "its `axis` must be one number")
    axis = normalize_axis(axes[0], x.type.rank)
    order = {axis: slice(None, None, -1 if call.flag("reverse") else 1)}
    return sliced(
        call, call.apply("cumsum", sliced(call, x, order), axis=axis, exclusive=call.flag("exclusive")), order
    )


@converts("Softmax", "LogSoftmax")
def _softmax(call: NodeCall) -> Node:
    x, op = call.inputs[0], "nn.softmax" if call.op_type == "Softmax" else "nn.log_softmax"
    if call.opset >= 13:
        return call.apply(op, x, axis=call.attribute("axis", -1))
    # Before that, all the axes from `axis` on count as one.
    axis, shape = normalize_axis(call.attribute("axis", 1), x.type.rank), x.type.shape
    rows = call.apply("reshape", x, shape=(*shape[:axis], math.prod(shape[axis:])))
    return call.apply("reshape", call.apply(op, rows, axis=axis), shape=shape)


@converts("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def _norm(call: NodeCall) -> list[Node]:
    """The data and the parameters may have different float types. The result then has that of the parameters."""
    dtypes = {each.type.dtype for each in call.inputs}
    expect(dtypes.issubset(FLOATS), "its inputs must be floating-point")
    common = dtypes.pop() if len(dtypes) == 1 else "float64" if "float64" in dtypes else "float32"
    x, *given = (call.apply("astype", each, dtype=common) for each in call.inputs)
    axes = tuple(range(normalize_axis(call.attribute("axis", -1), x.type.rank), x.type.rank))
    row, epsilon = x.type.shape[axes[0] :], call.attribute("epsilon", 1e-5)
    call.choice("stash_type", 1)
    is_centred = call.op_type == "LayerNormalization"
    # Our norms take parameters in the shape of a row. Any others are applied afterwards.
    fits = all(parameter.type.shape == row for parameter in given)
    neutral = [call.apply("full", shape=row, fill_value=value, dtype=common) for value in (1, 0)[: 1 + is_centred]]
    parameters = [*given, *neutral[len(given) :]] if fits else neutral
    result = call.apply("nn.layer_norm" if is_centred else "nn.rms_norm", x, *parameters, axes=axes, epsilon=epsilon)
    for step, parameter in () if fits else zip(("multiply", "add"), given, strict=False):
        result = _onto(call, step, result, parameter)
    results = [call.apply("astype", result, dtype=call.inputs[1].type.dtype)]
    if call.output_count == 1:
        return results
    wide = call.apply("astype", x, dtype="float32")
    if is_centred:
        mean, spread = _moments(call, wide, axes)
        results.append(mean)
    else:
        spread = call.apply("mean", call.apply("square", wide), axis=axes, keepdims=True)
    return [*results, call.apply("rsqrt", call.apply("add", spread, epsilon))]


def _moments(call: NodeCall, x: Node, axes: Shape) -> tuple[Node, Node]:
    mean = call.apply("mean", x, axis=axes, keepdims=True)
    return mean, call.apply("mean", call.apply("square", call.apply("subtract", x, mean)), axis=axes, keepdims=True)


@converts("BatchNormalization", "InstanceNormalization")
def _channel_norm(call: NodeCall) -> Node:
    expect(call.output_count == 1 and not call.flag("training_mode"), "training mode is not supported")
    call.attribute("momentum")  # it matters only in training
    x = _widened(call, call.inputs[0])
    vectors = [_per_channel(call, call.apply("astype", vector, dtype=x.type.dtype), x) for vector in call.inputs[1:]]
    mean, variance = vectors[2:] or _moments(call, x, tuple(range(2, x.type.rank)))
    spread = call.apply("sqrt", call.apply("add", variance, call.attribute("epsilon", 1e-5)))
    scaled = call.apply("multiply", call.apply("subtract", x, mean), call.apply("divide", vectors[0], spread))
    return call.apply("astype", call.apply("add", scaled, vectors[1]), dtype=call.inputs[0].type.dtype)
