"""The table of ops, and what their definitions share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

from axiscope.errors import AxiscopeError
from axiscope.ir.arithmetic import affine, const
from axiscope.ir.expression import Expr, Load
from axiscope.ir.form import Form
from axiscope.ir.types import FLOATS, Shape, TensorType


@dataclass(frozen=True)
class Tensor:
    """An operand as a definition sees it. Calling it with indices loads an element."""

    position: int
    shape: Shape
    dtype: str

    @property
    def rank(self) -> int:
        return len(self.shape)

    def __call__(self, *indices: Expr) -> Expr:
        return Load(self.dtype, self.position, tuple(affine([(index, 1)]) for index in indices))

    def broadcast(self, indices: Sequence[Expr]) -> Expr:
        """The element that NumPy's broadcasting pairs with `indices`."""
        trailing = zip(indices[len(indices) - self.rank :], self.shape, strict=True)
        return self(*(const(0) if size == 1 else index for index, size in trailing))


# A definition takes its operands by position and its attributes by keyword, and gives a shape and a body.
Result = tuple[Shape, Expr]
Definition = TypeVar("Definition", bound=Callable[..., Result])
OPS: dict[str, Callable[..., Result]] = {}


def define(name: str) -> Callable[[Definition], Definition]:
    def register(definition: Definition) -> Definition:
        OPS[name] = definition
        return definition

    return register


def form_of(op: str, operands: tuple[TensorType, ...], attributes: Mapping[str, Any]) -> Form:
    """The index form of an op, shared by all its equal uses. Attributes must be hashable."""
    # 0.0 and -0.0 are equal as keys, so the text of each float is part of the key too.
    signs = tuple(value.hex() for value in attributes.values() if isinstance(value, float))
    return _form_of(op, operands, signs, **attributes)


@lru_cache(maxsize=1 << 14, typed=True)
def _form_of(op: str, operands: tuple[TensorType, ...], _floats: tuple[str, ...], /, **attributes: Any) -> Form:
    tensors = [Tensor(position, *operand) for position, operand in enumerate(operands)]
    try:
        form = Form(operands, *OPS[op](*tensors, **attributes))
    except AxiscopeError as error:
        raise AxiscopeError(f"`{op}` of {', '.join(map(str, operands))}: {error.message}.") from None
    form.result.checked()
    return form


def expect(condition: object, problem: str) -> None:
    if not condition:
        raise AxiscopeError(problem)


def expect_one_dtype(*tensors: Tensor) -> None:
    expect(len({tensor.dtype for tensor in tensors}) == 1, "the element types differ")


def expect_floats(*tensors: Tensor) -> None:
    expect_one_dtype(*tensors)
    expect(tensors[0].dtype in FLOATS, "it needs floating-point elements")


def normalize_axis(axis: int, rank: int) -> int:
    expect(-rank <= axis < rank, f"there is no axis {axis}")
    return axis % rank


def normalize_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    normalized = tuple(normalize_axis(axis, rank) for axis in axes)
    expect(len(set(normalized)) == len(normalized), "an axis is named twice")
    return normalized


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    columns = [set(sizes) - {1} for sizes in zip(*((1,) * (rank - len(s)) + s for s in shapes), strict=True)]
    expect(all(len(sizes) <= 1 for sizes in columns), "the shapes do not broadcast")
    return tuple(max(sizes, default=1) for sizes in columns)


def replaced(indices: Sequence[Expr], changes: Mapping[int, Expr]) -> list[Expr]:
    return [changes.get(axis, index) for axis, index in enumerate(indices)]
