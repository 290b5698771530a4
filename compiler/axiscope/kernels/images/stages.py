"""One fused form as several kernels, each of which may read the results of those before."""

from collections.abc import Sequence
from typing import NamedTuple

from axiscope.ir.composition import renumbered
from axiscope.ir.expression import Expr
from axiscope.ir.form import Form
from axiscope.ir.types import Shape, TensorType
from axiscope.ops.registry import Tensor


class Stage(NamedTuple):
    form: Form
    operands: tuple[int, ...]  # numbered as the fused form's own, and then the results of the stages
    type: TensorType  # as which its result is read


class Stages:
    def __init__(self, operands: Sequence[TensorType]) -> None:
        self.types, self.made = list(operands), list[Stage]()

    def add(self, shape: Shape, body: Expr, read_as: Shape | None = None) -> Tensor:
        """`body` is over the `spatial_loops` of `shape`."""
        form, operands = renumbered(Form((), shape, body), dict(enumerate(self.types)))
        self.types.append(TensorType(read_as or shape, body.dtype))
        self.made.append(Stage(form, operands, self.types[-1]))
        return Tensor(len(self.types) - 1, *self.types[-1])
