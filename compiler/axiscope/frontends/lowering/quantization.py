"""Affine quantisation, where a value is `(code - zero) * scale`, and products of codes.

Codes, scales and zero points stay the tensors that a file has, so each is split along with the others.
"""

import numpy as np

from axiscope.frontends.lowering.activations import clamped
from axiscope.frontends.lowering.emit import Emit
from axiscope.frontends.lowering.shapes import along, reshaped, resized, sliced
from axiscope.ir.cut import ceil_divide
from axiscope.ir.graph import Node
from axiscope.ir.packing import Packing
from axiscope.ir.types import FLOATS, INTEGERS, Shape, integer_range, working_dtype
from axiscope.ops.registry import expect, normalize_axis


def spread(emit: Emit, parameter: Node, x: Node, axis: int, block: int = 0) -> Node:
    """A scale or a zero point, made to broadcast over `x`. It is one number, or one for each place or block."""
    if parameter.type.size == 1 and not block:
        return reshaped(emit, parameter, ())
    if not block:
        return along(emit, parameter, x, axis)
    axis = normalize_axis(axis, x.type.rank)
    size = x.type.shape[axis]
    fits = block > 0 and parameter.type.shape == resized(x.type.shape, axis, ceil_divide(size, block))
    expect(fits, f"{parameter.type} does not have one value for each block of {block} of {x.type}")
    return sliced(emit, emit("repeat", parameter, repeats=min(block, max(size, 1)), axis=axis), {axis: slice(size)})


def dequantize(emit: Emit, codes: Node, scale: Node, zero: Node | float | None, dtype: str) -> Node:
    """`scale` and `zero` broadcast over the codes."""
    expect(scale.type.dtype in FLOATS and dtype in FLOATS, "its scale and its result must be floating-point")
    wide = working_dtype(dtype)
    values = emit.cast(codes, wide)
    values = emit("subtract", values, emit.cast(zero, wide) if isinstance(zero, Node) else zero) if zero else values
    return emit.cast(emit("multiply", values, emit.cast(scale, wide)), dtype)


def quantize(
    emit: Emit, x: Node, scale: Node, zero: Node | None, dtype: str, limits: tuple[int, int] | None = None
) -> Node:
    """It divides in the type of `scale`, rounds halves to even, and saturates at `limits` or at those of the type."""
    expect(scale.type.dtype in FLOATS and dtype in INTEGERS, "it needs a floating-point scale and integer codes")
    ratio = emit.widened(emit("divide", emit.cast(x, scale.type.dtype), scale))
    codes = emit("round", ratio)
    codes = emit("add", codes, emit.cast(zero, codes.type.dtype)) if zero else codes
    return emit.cast(clamped(emit, codes, *(limits or integer_range(dtype))), dtype)


def quantize_dynamically(emit: Emit, x: Node) -> tuple[Node, Node, Node]:
    """As uint8, over the whole tensor's own range. Gives the codes, the scale and the zero point."""
    everything = {"axis": tuple(range(x.type.rank)), "keepdims": False}
    low, high = emit("minimum", emit("min", x, **everything), 0), emit("maximum", emit("max", x, **everything), 0)
    scale = emit("where", emit("equal", low, high), 1, emit("divide", emit("subtract", high, low), 255))
    zero = quantize(emit, emit("negative", low), scale, None, "uint8")
    return quantize(emit, x, scale, zero, "uint8"), scale, zero


def centred(emit: Emit, codes: Node, zero: Node | None) -> Node:
    """The codes less their zero point, in int32, where products of them are summed exactly."""
    expect(codes.type.dtype in INTEGERS, f"{codes.type} does not hold integer codes")
    wide = emit.cast(codes, "int32")
    wide = emit("subtract", wide, emit.cast(zero, "int32")) if zero else wide
    return counted_as_codes(wide, codes, 8 * codes.type.itemsize, product_bits=8)


def unpacked(emit: Emit, packed: Node, bits: int) -> Node:
    """The codes that each byte holds along the last axis, from its lowest bits up."""
    expect(packed.type.dtype == "uint8" and packed.type.rank, f"{packed.type} does not hold packed codes")
    if bits == 8:
        return packed
    shape, places = packed.type.shape, emit.constant(np.uint8(1) << np.arange(0, 8, bits, dtype="uint8"))
    codes = emit("bitwise_and", emit("floor_divide", reshaped(emit, packed, (*shape, 1)), places), 2**bits - 1)
    return reshaped(emit, codes, (*shape[:-1], shape[-1] * 8 // bits))


def counted_as_codes(
    widened: Node, codes: Node, bits: int, block: Shape | None = None, scale_bits: int = 0, product_bits: int = 16
) -> Node:
    """Marks a weight's widened form, so that a plan counts what a runtime with narrow products would hold."""
    if codes.role == "weight" and widened is not codes and bits <= 8:
        block = block or (0,) * widened.type.rank
        widened.packing = Packing("int8" if bits > 4 else "int4", block, scale_bits, product_bits)
    return widened
