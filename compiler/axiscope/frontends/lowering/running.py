"""Running results other than the sum, which is an op."""

from axiscope.frontends.lowering.emit import Emit
from axiscope.frontends.lowering.padding import pad
from axiscope.ir.graph import Node
from axiscope.ops.registry import normalize_axis


def running_product(emit: Emit, x: Node, axis: int, *, exclusive: bool = False) -> Node:
    """Each round multiplies by the result so far from twice as far back."""
    axis = normalize_axis(axis, x.type.rank)
    size = x.type.shape[axis]
    x = pad(emit, x, {axis: (1, -1)}, value=1) if exclusive and size else x
    for power in range(max(size - 1, 0).bit_length()):
        x = emit("multiply", x, pad(emit, x, {axis: (1 << power, -(1 << power))}, value=1))
    return x
