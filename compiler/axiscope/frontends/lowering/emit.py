"""The way in which a composition adds nodes to a front end's graph."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from axiscope.ir.graph import Node
from axiscope.ir.types import DTYPES, FLOATS, Array, integer_range, working_dtype
from axiscope.ops.registry import expect


class Emit(ABC):
    """A front end says how a node is made and named, and may fold it."""

    @abstractmethod
    def apply(self, op: str, operands: Sequence[Node], attributes: Mapping[str, Any]) -> Node: ...

    @abstractmethod
    def constant(self, value: Array) -> Node: ...

    def __call__(self, op: str, /, *operands: Node | float, **attributes: Any) -> Node:
        """Call one of `ops.OPS`. A Python number takes the element type of the last tensor among the operands."""
        nodes = [operand for operand in operands if isinstance(operand, Node)]
        return self.apply(op, [self.like(operand, nodes[-1]) for operand in operands], attributes)

    def like(self, value: Node | float, other: Node) -> Node:
        """A tensor as it is, or a number as a constant with the element type of `other`."""
        if isinstance(value, Node):
            return value
        if (dtype := other.type.dtype) not in FLOATS:
            low, high = integer_range(dtype)
            expect(low <= value <= high and value % 1 == 0, f"{value} is not a value of {dtype}")
        with np.errstate(over="ignore"):
            return self.constant(np.array(value, "float64" if dtype in FLOATS else dtype).astype(DTYPES[dtype]))

    def cast(self, x: Node, dtype: str) -> Node:
        return x if dtype == x.type.dtype else self("astype", x, dtype=dtype)

    def widened(self, x: Node) -> Node:
        """For the inside of a composition, whose squares and scores would overflow 16 bits."""
        return self.cast(x, working_dtype(x.type.dtype))
