"""Shifts, as products and quotients with powers of two."""

import numpy as np

from axiscope.frontends.lowering.emit import Emit
from axiscope.ir.graph import Node
from axiscope.ir.types import INTEGERS
from axiscope.ops.registry import expect


def shifted(emit: Emit, x: Node, count: Node, *, left: bool) -> Node:
    """A right shift keeps the sign. A count that is negative or as large as the type shifts everything out."""
    expect(x.type.dtype in INTEGERS and count.type.dtype == x.type.dtype, "it needs integers of one type")
    bits, is_signed = 8 * x.type.itemsize, x.type.dtype.startswith("int")
    reach = bits - (is_signed and not left)  # no divisor may be the sign bit
    powers = emit.constant((np.uint64(1) << np.arange(reach, dtype="uint64")).astype(x.type.dtype))
    is_inside = emit("logical_and", emit("greater_equal", count, 0), emit("less", count, reach))
    power = emit("take", powers, emit("where", is_inside, count, 0), axis=0)
    rest = emit("negative", emit.cast(emit("less", x, 0), x.type.dtype)) if is_signed and not left else 0
    return emit("where", is_inside, emit("multiply" if left else "floor_divide", x, power), rest)
