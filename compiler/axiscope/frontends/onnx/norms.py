"""Converters for ONNX's norms."""

from axiscope.frontends.lowering import norms
from axiscope.frontends.lowering.padding import pad
from axiscope.frontends.lowering.shapes import reshaped
from axiscope.frontends.onnx.calls import NodeCall, converts
from axiscope.ir.graph import Node
from axiscope.ops.registry import expect, normalize_axis


@converts("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def _row_norm(call: NodeCall) -> list[Node]:
    """The data and the parameters may have different float types. The result then has that of the parameters."""
    (x, scale), is_centred = call.inputs[:2], call.op_type == "LayerNormalization"
    axis, epsilon = normalize_axis(call.attribute("axis", -1), x.type.rank), call.attribute("epsilon", 1e-5)
    call.choice("stash_type", 1)
    result = norms.row_norm(call, x, scale, call.optional(2), axis, epsilon, centred=is_centred)
    results = [call.cast(result, scale.type.dtype)]
    if call.wanted <= {0}:
        return results
    wide, axes = call.cast(x, "float32"), tuple(range(axis, x.type.rank))
    if is_centred:
        mean, spread = norms.moments(call, wide, axes)
        results.append(mean)
    else:
        spread = call("mean", call("square", wide), axis=axes, keepdims=True)
    return [*results, call("rsqrt", call("add", spread, epsilon))]


@converts("BatchNormalization")
def _batch_norm(call: NodeCall) -> list[Node]:
    x, scale, shift, mean, variance = call.inputs
    epsilon, momentum = call.attribute("epsilon", 1e-5), call.attribute("momentum", 0.9)
    call.choice("spatial", 1)
    expect(call.output_count == 1 or call.opset >= 14, "training mode is not supported before opset 14")
    if not call.flag("training_mode"):
        return [norms.batch_norm(call, x, scale, shift, mean, variance, epsilon)]
    now = norms.batch_statistics(call, x)
    running = (
        call("add", call("multiply", old, momentum), call("multiply", call.cast(new, old.type.dtype), 1 - momentum))
        for old, new in zip((mean, variance), now, strict=True)
    )
    return [norms.batch_norm(call, x, scale, shift, *now, epsilon), *running]


@converts("InstanceNormalization")
def _instance_norm(call: NodeCall) -> Node:
    x, scale, shift = call.inputs
    return norms.instance_norm(call, x, scale, shift, call.attribute("epsilon", 1e-5))


@converts("GroupNormalization")
def _group_norm(call: NodeCall) -> Node:
    (x, scale, shift), groups = call.inputs, call.attribute("num_groups")
    call.choice("stash_type", 1)
    expect(x.type.rank > 1 and 0 < groups <= x.type.shape[1], f"{x.type} has no {groups} groups of channels")
    if call.opset < 21:  # it had a value for each group
        scale, shift = (call("repeat", each, repeats=x.type.shape[1] // groups, axis=0) for each in (scale, shift))
    return norms.group_norm(call, x, scale, shift, groups, call.attribute("epsilon", 1e-5))


@converts("LpNormalization")
def _unit_length(call: NodeCall) -> Node:
    x, is_euclidean = call.widened(call.inputs[0]), call.choice("p", 2, 1) == 2
    length = call(
        "sum", call("square" if is_euclidean else "abs", x), axis=(call.attribute("axis", -1),), keepdims=True
    )
    length = call("where", call("equal", length, 0), 1, length)
    return call.cast(call("divide", x, call("sqrt", length) if is_euclidean else length), call.inputs[0].type.dtype)


@converts("LRN")
def _local_response_norm(call: NodeCall) -> Node:
    x, size = call.widened(call.inputs[0]), call.attribute("size")
    expect(x.type.rank > 1 and size > 0, "it needs channels and a positive `size`")
    batch, *rest = x.type.shape
    squares = pad(call, reshaped(call, call("square", x), (batch, 1, *rest)), {2: ((size - 1) // 2, size // 2)})
    ones = (1,) * len(rest)
    window = {"pool_size": (size, *ones[1:]), "strides": ones, "padding": (0, 0) * len(ones), "dilation": ones}
    mean = reshaped(call, call("nn.avg_pool", squares, **window, ceil_mode=False, count_include_pad=True), x.type.shape)
    energy = call("add", call("multiply", mean, call.attribute("alpha", 1e-4)), call.attribute("bias", 1.0))
    return call.cast(call("divide", x, call("power", energy, call.attribute("beta", 0.75))), call.inputs[0].type.dtype)
