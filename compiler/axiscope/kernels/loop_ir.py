"""The loop IR: statements over the same expressions as index forms, with no reductions left in them.

A value is a vector if it depends on a `lane` variable or a wide register. Scalars are repeated across lanes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from axiscope.ir.expression import Affine, Call, Const, Expr, Load, Var
from axiscope.ir.types import TensorType

LANE = "lane"


@dataclass(frozen=True, eq=False)
class Register(Expr):
    name: str
    lanes: int


@dataclass(frozen=True)
class Assign:
    register: Register
    value: Expr


@dataclass(frozen=True)
class Fold:
    """Combine the lanes of `vector` into the scalar `register`."""

    register: Register
    combiner: str
    vector: Register


@dataclass(frozen=True)
class Store:
    """Write `lanes` elements of the result."""

    indices: tuple[Expr, ...]
    value: Expr
    lanes: int


@dataclass(frozen=True)
class For:
    variable: Var
    body: "Block"
    is_parallel: bool = False  # the caller says which iterations to run


@dataclass(frozen=True)
class Tiles:
    """Run `body` with `variable` set to `index` if that is in its range, and `last` for the shorter tile after."""

    variable: Var
    index: Expr
    body: "Block"
    last: "Block"


Statement: TypeAlias = Assign | Fold | Store | For | Tiles
Block: TypeAlias = tuple[Statement, ...]


@dataclass(frozen=True)
class LoopNest:
    operands: tuple[TensorType, ...]
    result: TensorType
    body: Block
    tasks: int

    def __str__(self) -> str:
        operands = ", ".join(f"in{number}: {operand}" for number, operand in enumerate(self.operands))
        return "\n".join([f"kernel({operands}) -> out: {self.result}", *_lines(self.body, "  ")])


def _lines(block: Block, indent: str) -> Iterator[str]:
    for statement in block:
        match statement:
            case Assign(register, value):
                yield f"{indent}{register.name} = {_text(value)}"
            case Fold(register, combiner, vector):
                yield f"{indent}{register.name} = {combiner}({register.name}, *{vector.name})"
            case Store(indices, value):
                yield f"{indent}out[{', '.join(map(_text, indices))}] = {_text(value)}"
            case For(variable, body, is_parallel):
                yield f"{indent}{'parallel ' if is_parallel else ''}for {variable.name} in range({variable.extent}):"
                yield from _lines(body, indent + "  ")
            case Tiles(variable, index, body, last):
                yield f"{indent}{variable.name} = {_text(index)}"
                if last:
                    yield f"{indent}if {variable.name} < {variable.extent}:"
                    yield from _lines(body, indent + "  ")
                    yield f"{indent}else:"
                yield from _lines(last, indent + "  ") if last else _lines(body, indent)


_INFIX = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//", "floor_mod": "%"}
_LONGEST_TEXT = 2000  # shared subexpressions are written out each time, which can be exponential


def _text(value: Expr, room: int = _LONGEST_TEXT) -> str:
    parts: list[str] = []
    for child in value.children:
        left = room - sum(map(len, parts)) - 4
        parts.append(_text(child, left) if left > 0 else "…")
    match value:
        case Const():
            return f"{value.value:.9g}" if isinstance(value.value, float) else str(value.value)
        case Var():
            return f"lanes({value.extent})" if value.name == LANE else value.name
        case Register():
            return value.name
        case Load():
            return f"in{value.operand}[{', '.join(parts)}]"
        case Affine():
            terms = [part if n == 1 else f"{n}*{part}" for part, (_, n) in zip(parts, value.terms, strict=True)]
            return f"({' + '.join(terms + [str(value.offset)] * bool(value.offset))})"
        case Call(function=function) if function in _INFIX:
            return f"({parts[0]} {_INFIX[function]} {parts[1]})"
    assert isinstance(value, Call)
    return f"{value.dtype if value.function == 'cast' else value.function}({', '.join(parts)})"
