"""The loop IR: statements over the same expressions as index forms, with no reductions left in them.

A value is a vector if it depends on a `lane` variable or a wide register. Scalars are repeated across lanes.

On a GPU every thread runs the whole body of a `GpuNest`, with registers of its own. An emitter always meets `Assign`,
`Store`, `For` (never parallel), `If`, `Barrier`, `SharedStore` and `SharedLoad`. The rest appears only if the `Gpu`
has the feature: lanes, `Fold` and `Part` with vectors, `Combine` with shuffles, and `Copy`, `Commit`, `Await`,
`LoadMatrices` and `MultiplyMatrices` with tensor cores. `Tiles` and `Prefetch` are for CPUs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from axiscope.ir.arithmetic import variable
from axiscope.ir.expression import Affine, Call, Const, Expr, Load, Var
from axiscope.ir.types import TensorType

LANE = "lane"


@dataclass(frozen=True, eq=False)
class Register(Expr):
    name: str
    lanes: int


@dataclass(frozen=True, eq=False)
class Part(Expr):
    """`lanes` neighbouring lanes of a register."""

    register: Register
    first: int
    lanes: int


@dataclass(frozen=True)
class Shared:
    """A flat array that the threads of one block share, or a CPU task's own.

    It starts undefined, and every index into it is in range.
    """

    name: str
    type: TensorType


@dataclass(frozen=True, eq=False)
class SharedLoad(Expr):
    buffer: Shared
    index: Expr

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.index,)


@dataclass(frozen=True)
class Assign:
    """A register lasts for the whole kernel, wherever it is first assigned."""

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


@dataclass(frozen=True)
class Prefetch:
    """A hint to fetch an operand's element at a flat position, which may lie outside it."""

    operand: int
    position: Expr


@dataclass(frozen=True)
class If:
    """The body holds only stores and copies, so all threads reach every barrier together."""

    condition: Expr
    body: "Block"


@dataclass(frozen=True)
class SharedStore:
    buffer: Shared
    index: Expr
    value: Expr


@dataclass(frozen=True)
class Barrier:
    """Wait for every thread of the block, and see what they have written to shared memory."""


@dataclass(frozen=True)
class Combine:
    """Give `register` the combined value of the warp's threads whose numbers differ only in the bits of `mask`.

    Across warps, and on a GPU with no shuffles, lowering writes the same thing with shared memory and barriers.
    """

    register: Register
    combiner: str
    mask: int


@dataclass(frozen=True)
class Copy:
    """Start to copy 16 aligned bytes, from the element `source` on, or zeros unless `condition` holds."""

    buffer: Shared
    index: Expr
    source: Load
    condition: Expr


@dataclass(frozen=True)
class Commit:
    """Make a group of this thread's copies since the last commit."""


@dataclass(frozen=True)
class Await:
    """Wait until at most this thread's `pending` latest groups of copies are unfinished."""

    pending: int


@dataclass(frozen=True)
class LoadMatrices:
    """A warp loads four 8×8 matrices of 16-bit floats, one to each int32 lane. Its thread 8m + r names row r of m."""

    register: Register
    buffer: Shared
    index: Expr
    transposed: bool


@dataclass(frozen=True)
class MultiplyMatrices:
    """A warp adds the product of a 16×16 and a 16×8 matrix of `dtype` to `total`, laid out as for `mma.m16n8k16`."""

    total: Register
    left: Register
    right: Part
    dtype: str


Statement: TypeAlias = (
    Assign
    | Fold
    | Store
    | For
    | Tiles
    | Prefetch
    | If
    | SharedStore
    | Barrier
    | Combine
    | Copy
    | Commit
    | Await
    | LoadMatrices
    | MultiplyMatrices
)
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


@dataclass(frozen=True)
class GpuNest(LoopNest):
    """Runs on `tasks` blocks of `threads` threads. Each is numbered by one index, which an emitter may spread."""

    threads: int
    shared: tuple[Shared, ...]

    @property
    def block(self) -> Var:
        return variable("block", self.tasks)

    @property
    def thread(self) -> Var:
        return variable("thread", self.threads)

    def __str__(self) -> str:
        signature, *body = super().__str__().splitlines()
        buffers = (f"  shared {buffer.name}: {buffer.type}" for buffer in self.shared)
        return "\n".join(
            [signature, f"  block in range({self.tasks}), thread in range({self.threads})", *buffers, *body]
        )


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
            case If(condition, body):
                yield f"{indent}if {_text(condition)}:"
                yield from _lines(body, indent + "  ")
            case SharedStore(buffer, index, value):
                yield f"{indent}{buffer.name}[{_text(index)}] = {_text(value)}"
            case _:
                fields = (_text(field) if isinstance(field, Expr) else field for field in vars(statement).values())
                arguments = (field.name if isinstance(field, Shared) else str(field) for field in fields)
                yield f"{indent}{type(statement).__name__}({', '.join(arguments)})"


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
        case Part():
            return f"{value.register.name}[{value.first}{f':{value.first + value.lanes}' * (value.lanes > 1)}]"
        case SharedLoad():
            return f"{value.buffer.name}[{parts[0]}]"
        case Load():
            return f"in{value.operand}[{', '.join(parts)}]"
        case Affine():
            terms = [part if n == 1 else f"{n}*{part}" for part, (_, n) in zip(parts, value.terms, strict=True)]
            return f"({' + '.join(terms + [str(value.offset)] * bool(value.offset))})"
        case Call(function=function) if function in _INFIX:
            return f"({parts[0]} {_INFIX[function]} {parts[1]})"
    assert isinstance(value, Call)
    return f"{value.dtype if value.function == 'cast' else value.function}({', '.join(parts)})"
