"""Converters for the layers that ONNX Runtime's optimisers fuse. Each is written out again."""

from axiscope.frontends.lowering import activations, norms
from axiscope.frontends.lowering.quantization import dequantize
from axiscope.frontends.lowering.shapes import along, counting, moved, onto, permuted, reshaped, sliced
from axiscope.frontends.onnx.calls import MICROSOFT, NodeCall, converts, support
from axiscope.frontends.onnx.elementwise import ACTIVATIONS
from axiscope.frontends.onnx.layers import gemm
from axiscope.frontends.onnx.windows import convolved
from axiscope.ir.graph import Node
from axiscope.ops.registry import expect


def _plus(call: NodeCall, x: Node, *terms: Node | None) -> Node:
    for term in filter(None, terms):
        x = onto(call, "add", x, term)
    return x


@converts("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def _gelu(call: NodeCall) -> Node:
    (x,) = call.takes(1, 2)
    return call("nn.gelu_tanh" if call.op_type == "FastGelu" else "nn.gelu", _plus(call, x, call.optional(1)))


@converts("QuickGelu", domain=MICROSOFT)
def _quick_gelu(call: NodeCall) -> Node:
    (x,) = call.takes(1, 1)
    return activations.swish(call, x, call.attribute("alpha", 1.702))


@converts("BiasSplitGelu", domain=MICROSOFT)
def _gated_gelu(call: NodeCall) -> Node:
    x = _plus(call, *call.takes(2, 2))
    expect(x.type.rank and x.type.shape[-1] % 2 == 0, f"{x.type} has no two halves")
    half = x.type.shape[-1] // 2
    left, right = (sliced(call, x, {x.type.rank - 1: cut}) for cut in (slice(half), slice(half, None)))
    return call("multiply", left, call("nn.gelu", right))


@converts("BiasAdd", domain=MICROSOFT)
def _bias_add(call: NodeCall) -> Node:
    return _plus(call, *call.takes(3, 3))


@converts("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def _skip_norm(call: NodeCall) -> list[Node | None]:
    is_centred = call.op_type == "SkipLayerNormalization"
    x, skip, scale = call.takes(3, 4 + is_centred)
    total, shift = _plus(call, x, call.optional(3 + is_centred), skip), call.optional(3) if is_centred else None
    result = norms.row_norm(call, total, scale, shift, -1, call.attribute("epsilon", 1e-12), centred=is_centred)
    return [call.cast(result, x.type.dtype), None, None, total]


@converts("EmbedLayerNormalization", "QEmbedLayerNormalization", domain=MICROSOFT)
def _embedding_norm(call: NodeCall) -> list[Node]:
    has_codes = call.op_type.startswith("Q")
    (ids,), mask = call.takes(1, 18 if has_codes else 9), call.optional(7)
    expect(ids.type.rank == 2 and (not mask or mask.type.shape == ids.type.shape), "its ids and mask need two axes")
    call.choice("mask_index_type", 1, 0)

    def values(position: int, rows: Node | None = None) -> Node:
        x = call("take", call.required(position), rows, axis=0) if rows else call.required(position)
        return (
            dequantize(call, x, call.required(position + 6), call.required(position + 11), "float32")
            if has_codes
            else x
        )

    places = (not has_codes and call.optional(8)) or counting(call, ids.type.shape[1])
    total = _plus(call, values(2, ids), values(3, places), call.optional(1) and values(4, call.required(1)))
    result = norms.row_norm(call, total, values(5), values(6), -1, call.attribute("epsilon", 1e-12), centred=True)
    is_token = call("equal", mask, 1) if mask else call("not_equal", ids, ids)
    return [result, call("sum", call.cast(is_token, "int32"), axis=(1,), keepdims=False), total]


@converts("GroupNorm", "SkipGroupNorm", domain=MICROSOFT)
def _group_norm(call: NodeCall) -> list[Node]:
    has_skip = call.op_type == "SkipGroupNorm"
    (x, scale, shift), axis = call.takes(3, 3 + 2 * has_skip), -1 if call.flag("channels_last", True) else 1
    expect(x.type.rank == 4, "its input needs four axes")
    if has_skip:
        skip, bias = call.required(3), call.optional(4)
        if skip.type.rank == 2:
            skip = moved(call, reshaped(call, skip, (*skip.type.shape, 1, 1)), 1, axis)
        x = _plus(call, x, skip, bias and along(call, bias, x, axis))
    result = norms.group_norm(call, x, scale, shift, call.attribute("groups", 0), call.attribute("epsilon", 1e-5), axis)
    return [call("nn.silu", result) if call.flag("activation") else result, x]


@converts("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def _fused_matmul(call: NodeCall) -> Node:
    def oriented(x: Node, side: str) -> Node:
        x = moved(call, x, 0, -2) if call.flag(f"transBatch{side}") else x
        return moved(call, x, -1, -2) if call.flag(f"trans{side}") and x.type.rank > 1 else x

    return activations.scaled(
        call, call("matmul", *map(oriented, call.takes(2, 2), "AB")), call.attribute("alpha", 1.0)
    )


def _activated(call: NodeCall, x: Node, parameters: tuple[float, ...]) -> Node:
    name = call.attribute("activation", "")
    if op := {"Relu": "nn.relu", "Sigmoid": "sigmoid", "Tanh": "tanh", "Softplus": "nn.softplus"}.get(name):
        return call(op, x)
    if name == "Clip" and len(parameters) == 2:
        return activations.clamped(call, x, parameters[0], parameters[1])
    support(not name or name in ACTIVATIONS, f"the activation `{name[:40]}` is not supported")
    if not name:
        return x
    function, defaults = ACTIVATIONS[name]
    return function(call, x, *(*parameters, *list(defaults.values())[len(parameters) :])[: len(defaults)])


@converts("FusedConv", domain=MICROSOFT)
def _fused_conv(call: NodeCall) -> Node:
    x, weight = call.takes(2, 4)
    parameters = call.floats("activation_params")
    return _activated(call, _plus(call, convolved(call, x, weight, call.optional(2)), call.optional(3)), parameters)


@converts("FusedGemm", domain=MICROSOFT)
def _fused_gemm(call: NodeCall) -> Node:
    left, right = call.takes(2, 3)
    names = [name for name in ("activation_alpha", "activation_beta", "activation_gamma") if name in call.unread]
    support(names[:1] in ([], ["activation_alpha"]), "its activation has no `activation_alpha`")
    parameters = tuple(call.attribute(name, 0.0) for name in names)
    return _activated(call, gemm(call, left, right, call.optional(2)), parameters)


@converts("NhwcConv", domain=MICROSOFT)
def _channels_last_conv(call: NodeCall) -> Node:
    x, weight = (moved(call, each, -1, 1) for each in call.takes(2, 3))
    return permuted(call, convolved(call, x, weight, call.optional(2)), (0, *range(2, x.type.rank), 1))
