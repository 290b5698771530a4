"""The index form: the one description of an op, from which its sharding rule, cost and kernels all follow."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from axiscope.ir.arithmetic import BITWISE, variable
from axiscope.ir.expression import Apply, Const, Expr, Load, Reduce, Var, checks_in, loads_in, reductions_in, walk
from axiscope.ir.types import FLOATS, Shape, TensorType


def spatial_loops(shape: Shape) -> tuple[Var, ...]:
    """The loops `i0`, `i1`, … over a result of this shape."""
    return tuple(variable(f"i{axis}", size) for axis, size in enumerate(shape))


@dataclass(frozen=True)
class Form:
    """`result[i0, i1, …] = body`, for the `spatial_loops` of `shape`.

    A matmul is `result[i0, i1] = Reduce(add, k, Load(0, [i0, k]) * Load(1, [k, i1]))`.
    """

    operands: tuple[TensorType, ...]
    shape: Shape
    body: Expr

    @cached_property
    def _hash(self) -> int:
        return hash((self.operands, self.shape, self.body))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        """Without what is cached, since a hash holds for one process."""
        return Form, (self.operands, self.shape, self.body)

    @cached_property
    def result(self) -> TensorType:
        return TensorType(self.shape, self.body.dtype)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def loops(self) -> tuple[Var, ...]:
        return spatial_loops(self.shape)

    @cached_property
    def loads(self) -> list[Load]:
        return loads_in(self.body)

    @cached_property
    def reductions(self) -> list[Reduce]:
        return reductions_in(self.body)

    @cached_property
    def has_checks(self) -> bool:
        """Whether an index comes from data, and can fail a run."""
        return bool(checks_in(self.body))

    @cached_property
    def outer_reduction(self) -> Reduce | None:
        """The reduction whose parts may be computed apart and combined afterwards, if the result is one."""
        match self.body:
            case Reduce():
                return None if self.body.combiner in BITWISE else self.body  # no collective combines bits
            case Apply(function="divide" | "multiply", arguments=(Reduce(combiner="add") as total, Const())):
                return total if total.dtype in FLOATS else None
        return self.biased_sum

    @cached_property
    def biased_sum(self) -> Reduce | None:
        """The sum in `bias + sum`. Of the devices that share it, only one adds the bias."""
        match self.body, self.reductions:
            case Apply(function="add", arguments=(left, right)), [Reduce(combiner="add") as total]:
                return total if total in (left, right) and not reductions_in(right if left is total else left) else None
        return None

    @cached_property
    def is_contraction(self) -> bool:
        """Whether it sums products of two operands, as matmul and convolution do."""
        return any(
            reduction.combiner == "add"
            and isinstance(reduction.body, Apply)
            and reduction.body.function == "multiply"
            and len(set(reduction.body.arguments)) > 1
            and len({load.operand for load in loads_in(reduction.body)}) > 1
            for reduction in self.reductions
        )

    @cached_property
    def operations(self) -> list[frozenset[Var]]:
        """For each floating-point operation in the body, the loops that repeat it."""
        return [
            part.variables | set(part.loops) if isinstance(part, Reduce) else part.variables
            for part in walk(self.body)
            if part.dtype in FLOATS and (isinstance(part, Reduce) or _is_arithmetic(part))
        ]

    @cached_property
    def flops(self) -> int:
        return sum(math.prod(loop.extent for loop in loops) for loops in self.operations)


def _is_arithmetic(part: Expr) -> bool:
    return isinstance(part, Apply) and part.function not in ("select", "cast")
