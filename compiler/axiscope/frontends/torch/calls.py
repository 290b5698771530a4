"""One ATen op as its converter sees it, and the table of converters."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from axiscope.frontends.lowering.emit import Emit
from axiscope.frontends.torch.document import Declared
from axiscope.frontends.torch.growing import GrowingGraph
from axiscope.frontends.torch.symbols import DependsOnDataError
from axiscope.ir.graph import Diagnostic, Node
from axiscope.ir.types import DTYPES, FLOATS, Array, Shape, working_dtype
from axiscope.ops.registry import normalize_axes, normalize_axis

Operand = Node | float
Axes = int | Sequence[int] | None


@dataclass(frozen=True)
class Call(Emit):
    """The file says what type each result has, so no converter needs PyTorch's rules for that."""

    graph: GrowingGraph
    op: str
    results: Sequence[Declared]
    first: Declared | None  # its first argument
    records_gradients: bool

    @property
    def shape(self) -> Shape:
        return self.results[0].shape

    @property
    def dtype(self) -> str:
        return self.results[0].dtype

    def apply(self, op: str, operands: Sequence[Node], attributes: Mapping[str, Any]) -> Node:
        return self.graph.apply(op, operands, attributes)

    def constant(self, value: Array) -> Node:
        return self.graph.constant(value)

    def typed(self, value: Operand, dtype: str = "") -> Node:
        """A tensor or a number, by default in the result's element type."""
        dtype = dtype or self.dtype
        return self.cast(value, dtype) if isinstance(value, Node) else self.constant(_number(value, dtype))

    def promoted(self, *values: Operand) -> list[Node]:
        """In the result's type, or in float32 if that type would round one of the numbers, as PyTorch does not."""
        wide = working_dtype(self.dtype)
        numbers = [value for value in values if not isinstance(value, Node)]
        is_exact = all(_number(number, self.dtype).astype(wide) == _number(number, wide) for number in numbers)
        return [self.typed(value, self.dtype if is_exact else wide) for value in values]

    def without_dropout(self, probability: float) -> None:
        if probability:
            message = (
                "The model was exported in training mode. Its dropout is left out, so runs are those of a model "
                "without any, and no memory is counted for its masks."
            )
            self.graph.notes["dropout"] = Diagnostic("warning", "model", message)


def _number(value: float, dtype: str) -> Array:
    with np.errstate(all="ignore"):
        return np.array(value, "float64" if dtype in FLOATS else None).astype(DTYPES[dtype])


def known(node: Node) -> Array:
    if node.role != "constant":
        raise DependsOnDataError("its result's shape depends on data, so it cannot be planned")
    return np.asarray(node.attributes["value"])


def axis_of(x: Node, dim: int) -> int:
    """PyTorch takes a tensor without axes to have one."""
    return normalize_axis(dim, max(x.type.rank, 1))


def axes_of(x: Node, dim: Axes) -> Shape:
    """None and an empty list mean all."""
    given = [dim] if isinstance(dim, int) else dim
    return normalize_axes(given, x.type.rank) if given and x.type.rank else tuple(range(x.type.rank))


def each_axis(value: int | Sequence[int], rank: int) -> Shape:
    """A window's setting, of which one value stands for all the axes."""
    values = (value,) if isinstance(value, int) else tuple(value)
    return values * rank if len(values) == 1 else values


class Converter(NamedTuple):
    function: Callable[..., Node | Sequence[Node]]
    signature: inspect.Signature
    is_view: bool  # its results may share the memory of its first argument


CONVERTERS: dict[str, Converter] = {}
_Function = TypeVar("_Function", bound=Callable[..., Node | Sequence[Node]])


def converts(*names: str, is_view: bool = False) -> Callable[[_Function], _Function]:
    """For all overloads of an op, or for one such as `max.dim`. Arguments come by ATen's names, with `x` for `self`.

    The converter gives the op's leading results, in any element type. The form of the op that works in place follows.
    """

    def register(function: _Function) -> _Function:
        CONVERTERS.update(dict.fromkeys(names, Converter(function, inspect.signature(function), is_view)))
        return function

    return register
