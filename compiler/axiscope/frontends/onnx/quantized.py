"""Converters for the quantisation operators and the products of integers, ONNX Runtime's own among them."""

from axiscope.frontends.lowering import activations
from axiscope.frontends.lowering.quantization import (
    centred,
    counted_as_codes,
    dequantize,
    quantize,
    quantize_dynamically,
    spread,
    unpacked,
)
from axiscope.frontends.lowering.shapes import along, moved, onto, permuted, reshaped, sliced
from axiscope.frontends.onnx.calls import MICROSOFT, NodeCall, converts, support
from axiscope.frontends.onnx.storage import NARROW, dtype_of
from axiscope.frontends.onnx.windows import average_pool, convolved
from axiscope.ir.cut import ceil_divide
from axiscope.ir.graph import Node
from axiscope.ir.types import INTEGERS
from axiscope.ops.registry import expect, normalize_axis


def _scale_and_zero(call: NodeCall, x: Node, axis: int, block: int) -> tuple[Node, Node | None]:
    zero = call.optional(2)
    return spread(call, call.required(1), x, axis, block), zero and spread(call, zero, x, axis, block)


@converts("QuantizeLinear")
@converts("QuantizeLinear", domain=MICROSOFT)
def _quantize(call: NodeCall) -> Node:
    (x, _), given = call.takes(2, 3), call.optional(2)
    scale, zero = _scale_and_zero(call, x, call.attribute("axis", 1), call.attribute("block_size", 0))
    code, precision = call.attribute("output_dtype", 0), call.attribute("precision", 0)
    call.attribute("saturate")  # it matters only for the 8-bit floats, which are refused
    if given:
        dtype, limits = given.type.dtype, call.limits(given)
    else:
        dtype, limits = NARROW.get(code) or (dtype_of(code) if code else "uint8", None)
    # ONNX Runtime divides in float32 unless it is told otherwise.
    scale = call.cast(scale, dtype_of(precision)) if precision else call.widened(scale)
    scale = call.cast(scale, "float32") if scale.type.dtype in INTEGERS else scale
    return call.narrowed(quantize(call, x, scale, zero, dtype, limits), limits)


@converts("DequantizeLinear")
@converts("DequantizeLinear", domain=MICROSOFT)
def _dequantize(call: NodeCall) -> Node:
    (codes, scale), code = call.takes(2, 3), call.attribute("output_dtype", 0)
    axis, block = call.attribute("axis", 1), call.attribute("block_size", 0)
    factor, zero = _scale_and_zero(call, codes, axis, block)
    values = dequantize(call, codes, factor, zero, dtype_of(code) if code else scale.type.dtype)
    sharing = [int(block > 0)] * codes.type.rank
    if factor.type.rank:
        sharing[axis] = block or 1
    bits = 4 if call.limits(codes) else 8 * codes.type.itemsize
    return counted_as_codes(values, codes, bits, tuple(sharing), 8 * scale.type.itemsize + bits * bool(zero))


@converts("DynamicQuantizeLinear")
def _quantize_dynamically(call: NodeCall) -> list[Node]:
    return list(quantize_dynamically(call, call.inputs[0]))


def _per_row(call: NodeCall, parameter: Node) -> Node:
    """Of a product's left operand. A vector has a value for each row, and the right operand's one for each column."""
    return reshaped(call, parameter, (-1, 1)) if parameter.type.rank == 1 and parameter.type.size > 1 else parameter


def _integer_product(call: NodeCall, left: Node, right: Node, left_zero: Node | None, right_zero: Node | None) -> Node:
    return call(
        "matmul", centred(call, left, left_zero and _per_row(call, left_zero)), centred(call, right, right_zero)
    )


def scaled_product(
    call: NodeCall,
    left: Node,
    right: Node,
    left_scale: Node,
    right_scale: Node,
    left_zero: Node | None,
    right_zero: Node | None,
) -> Node:
    scale = call("multiply", call.widened(_per_row(call, left_scale)), call.widened(right_scale))
    return dequantize(
        call, _integer_product(call, left, right, left_zero, right_zero), scale, None, left_scale.type.dtype
    )


def _requantized(call: NodeCall, sums: Node, factor: Node, scale: Node, zero: Node) -> Node:
    """Sums of products, each of which is worth `factor`, as codes of this `scale`."""
    ratio = call("divide", factor, call.widened(scale))
    values = call("multiply", call.cast(sums, ratio.type.dtype), ratio)
    return quantize(call, values, call.like(1, values), zero, zero.type.dtype)


@converts("MatMulInteger")
def _matmul_integer(call: NodeCall) -> Node:
    return _integer_product(call, call.inputs[0], call.inputs[1], call.optional(2), call.optional(3))


@converts("QLinearMatMul")
def _quantized_matmul(call: NodeCall) -> Node:
    left, left_scale, left_zero, right, right_scale, right_zero, scale, zero = call.inputs
    factor = call("multiply", call.widened(_per_row(call, left_scale)), call.widened(right_scale))
    return _requantized(call, _integer_product(call, left, right, left_zero, right_zero), factor, scale, zero)


@converts("QGemm", domain=MICROSOFT)
def _quantized_gemm(call: NodeCall) -> Node:
    left, left_scale, left_zero, right, right_scale, right_zero = call.takes(6, 9)
    left, right = (
        permuted(call, x, (1, 0)) if call.flag(f"trans{side}") else x for x, side in ((left, "A"), (right, "B"))
    )
    sums = _integer_product(call, left, right, left_zero, right_zero)
    sums = onto(call, "add", sums, bias) if (bias := call.optional(6)) else sums
    factor = activations.scaled(call, call("multiply", left_scale, right_scale), call.attribute("alpha", 1.0))
    if scale := call.optional(7):
        return _requantized(call, sums, factor, scale, call.required(8))
    return dequantize(call, sums, factor, None, factor.type.dtype)


@converts("MatMulIntegerToFloat", "DynamicQuantizeMatMul", domain=MICROSOFT)
def _matmul_to_float(call: NodeCall) -> Node:
    if call.op_type == "DynamicQuantizeMatMul":
        x, right, right_scale = call.takes(3, 5)
        left, left_scale, left_zero = quantize_dynamically(call, x)
        zeros, bias = (left_zero, call.optional(3)), call.optional(4)
        product = scaled_product(call, left, right, left_scale, right_scale, *zeros)
    else:
        left, right, left_scale, right_scale = call.takes(4, 7)
        product = scaled_product(call, left, right, left_scale, right_scale, call.optional(4), call.optional(5))
        bias = call.optional(6)
    return onto(call, "add", product, bias) if bias else product


def _integer_conv(call: NodeCall, x: Node, weight: Node, zeros: tuple[Node | None, ...], bias: Node | None) -> Node:
    pairs = zip((x, weight), zeros, (1, 0), strict=True)
    data, filters = (centred(call, codes, zero and spread(call, zero, codes, axis)) for codes, zero, axis in pairs)
    return convolved(call, data, filters, bias)


@converts("ConvInteger")
def _conv_integer(call: NodeCall) -> Node:
    return _integer_conv(call, call.inputs[0], call.inputs[1], (call.optional(2), call.optional(3)), None)


@converts("QLinearConv")
def _quantized_conv(call: NodeCall) -> Node:
    x, x_scale, x_zero, weight, weight_scale, weight_zero, scale, zero = call.inputs[:8]
    sums = _integer_conv(call, x, weight, (x_zero, weight_zero), call.optional(8))
    return _requantized(call, sums, call("multiply", x_scale, spread(call, weight_scale, sums, 1)), scale, zero)


def _real(call: NodeCall, position: int) -> Node:
    """The values of an input that its scale and its zero point follow."""
    return dequantize(
        call, call.required(position), call.required(position + 1), call.optional(position + 2), "float32"
    )


@converts(
    *(f"QLinear{op}" for op in ("Add", "Mul", "Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool")),
    domain=MICROSOFT,
)
def _between_codes(call: NodeCall) -> Node:
    op = call.op_type.removeprefix("QLinear")
    last = 6 if op in ("Add", "Mul") else 3
    (codes,), x = call.takes(1, last + 2), _real(call, 0)
    if last == 6:
        x = call("add" if op == "Add" else "multiply", x, _real(call, 3))
    elif op.endswith("Pool"):
        axis = -1 if call.flag("channels_last") else 1
        x, space = moved(call, x, axis, 1), tuple(range(2, x.type.rank))
        x = moved(
            call, average_pool(call, x) if op == "AveragePool" else call("mean", x, axis=space, keepdims=True), 1, axis
        )
    else:
        x = call("sigmoid", x) if op == "Sigmoid" else activations.leaky_relu(call, x, call.attribute("alpha", 0.01))
    return quantize(call, x, call.required(last), call.optional(last + 1), codes.type.dtype)


@converts("QLinearConcat", domain=MICROSOFT)
def _quantized_concat(call: NodeCall) -> Node:
    scale, zero, *rest = call.takes(max(len(call.inputs), 5), len(call.inputs))
    parts = (_real(call, position) for position in range(2, 2 + len(rest), 3))
    return quantize(call, call("concat", *parts, axis=call.attribute("axis", 0)), scale, zero, zero.type.dtype)


@converts("MatMulNBits", domain=MICROSOFT)
def _matmul_of_packed_codes(call: NodeCall) -> Node:
    (x, packed, scales), zeros, bits = call.takes(3, 6), call.optional(3), call.choice("bits", 4, 2, 8)
    depth, width, block = (call.attribute(name, 0) for name in ("K", "N", "block_size"))
    support(not call.optional(4), "its `g_idx` is not supported")
    call.choice("weight_prepacked", 0)
    call.attribute("accuracy_level")  # it only allows a runtime to round the input
    expect(min(depth, width, block) > 0 and block % 8 == 0, "its `K`, `N` and `block_size` do not fit")
    blocks = ceil_divide(depth, block)
    codes = unpacked(call, reshaped(call, packed, (width, blocks, block * bits // 8)), bits)
    if zeros and zeros.type.dtype == "uint8":
        zeros = sliced(call, unpacked(call, reshaped(call, zeros, (width, -1)), bits), {1: slice(blocks)})
    zero = reshaped(call, zeros, (width, blocks, 1)) if zeros else 2 ** (bits - 1)
    values = dequantize(call, codes, reshaped(call, scales, (width, blocks, 1)), zero, x.type.dtype)
    weight = sliced(call, reshaped(call, values, (width, blocks * block)), {1: slice(depth)})
    counted_as_codes(weight, packed, bits, (1, block), 8 * scales.type.itemsize + bits * bool(zeros))
    product = call("matmul", x, permuted(call, weight, (1, 0)))
    return call("add", product, along(call, bias, product, -1)) if (bias := call.optional(5)) else product


@converts("GatherBlockQuantized", domain=MICROSOFT)
def _gather_of_codes(call: NodeCall) -> Node:
    """The rows are picked before they are widened."""
    (table, indices, scales), zeros = call.takes(3, 4), call.optional(3)
    bits, block, rank = call.choice("bits", 4, 2, 8), call.attribute("block_size", 128), table.type.rank
    axis, blocked = (normalize_axis(call.attribute(*each), rank) for each in (("gather_axis", 0), ("quantize_axis", 1)))
    is_packed = not call.limits(table)
    expect(
        all(x.type.rank == rank for x in (scales, zeros) if x), "its scales and zero points need the rank of its data"
    )
    support(axis != blocked and (not is_packed or blocked == rank - 1), "its axes are not supported")
    codes, scale, zero = (x and call("take", x, indices, axis=axis) for x in (table, scales, zeros))
    assert codes and scale
    if is_packed:
        codes = unpacked(call, codes, bits)
        zero = zero and sliced(call, unpacked(call, zero, bits), {scale.type.rank - 1: slice(scale.type.shape[-1])})
    blocked += indices.type.rank - 1 if blocked > axis else 0
    offset = spread(call, zero, codes, blocked, block) if zero else 2 ** (bits - 1) * is_packed
    return dequantize(call, codes, spread(call, scale, codes, blocked, block), offset, scales.type.dtype)
