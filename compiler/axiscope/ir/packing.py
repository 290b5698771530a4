"""How a quantised weight is stored: narrow elements, and a scale for each block of them.

Memory, traffic and the rate of products are counted for that. The tensor's type is the one that it widens to.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from axiscope.ir.types import Array, Shape

BITS = {"float8_e4m3fn": 8, "float8_e5m2": 8, "float4_e2m1fn": 4, "int8": 8, "int4": 4}


class Packing(NamedTuple):
    element: str  # one of `BITS`
    block: Shape  # along each axis, the elements that share a scale. At 0 all do, and a split copies it
    scale_bits: int  # with a zero point, if there is one
    product_bits: int  # of the activations that it multiplies. Above its own, it is widened for each product

    def bytes(self, sizes: Sequence[int | Array]) -> Array:
        """Of a part with these sizes, which may be those of many devices."""
        pairs = zip(sizes, self.block, strict=True)
        blocks = math.prod(-(-size // width) if width else np.minimum(size, 1) for size, width in pairs)
        return np.asarray(-(-(math.prod(sizes) * BITS[self.element] + blocks * self.scale_bits) // 8), np.int64)

    def permuted(self, axes: Shape) -> "Packing":
        return self._replace(block=tuple(self.block[axis] for axis in axes))
