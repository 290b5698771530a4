"""The loop IR: statements over the same expressions as index forms, with no reductions left in them.

A value is a vector if it depends on a `lane` variable or a wide register. Scalars are repeated across lanes.

On a GPU every thread runs the whole body of a `GpuNest`, with registers of its own. An emitter always meets `Assign`,
`Store`, `For` (never parallel), `If`, `Barrier`, `SharedStore` and `SharedLoad`. The rest appears only if the `Gpu`
has the feature: lanes, `Fold` and `Part` with vectors, `Combine` with shuffles, and `Copy`, `Commit`, `Await`,
`LoadMatrices`, `RoundMatrices` and `MultiplyMatrices` with tensor cores. `Tiles` and `Prefetch` are for CPUs.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeAlias

from axiscope.ir.arithmetic import call, variable, with_children
from axiscope.ir.expression import Apply, Expr, Load, Reduce, Var
from axiscope.ir.types import FLOATS, TensorType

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
    # Where it starts and stops within the variable's range, in int32. Around a barrier, all threads must agree.
    between: tuple[Expr, Expr] | None = None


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
    """The body holds only stores, copies and loops of those, so all threads reach every barrier together."""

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
class RoundMatrices:
    """Round a thread's eight elements of a left factor to `dtype`, and put two in each int32 lane, the first low."""

    register: Register
    elements: tuple[Expr, ...]
    dtype: str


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
    | RoundMatrices
    | MultiplyMatrices
)
Block: TypeAlias = tuple[Statement, ...]


@dataclass(frozen=True)
class LoopNest:
    operands: tuple[TensorType, ...]
    result: TensorType
    body: Block
    tasks: int
    overwritten: int | None = field(default=None, kw_only=True)  # an operand that lies in the result's memory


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


@lru_cache(maxsize=1 << 14)
def can_change(value: Expr) -> bool:
    """Whether a statement can alter it, so that an emitter must compute it again for the next."""
    return isinstance(value, Register | Part | SharedLoad) or any(map(can_change, value.children))


def substituted(root: Expr, known: Mapping[Any, Expr]) -> Expr:
    """`root` with its variables and all its reductions replaced."""
    done: dict[Expr, Expr] = dict(known)

    def visit(part: Expr) -> Expr:
        if part not in done:
            done[part] = with_children(part, [visit(child) for child in part.children])
        return done[part]

    return visit(root)


def combine(reduction: Reduce, register: Register, term: Expr) -> Assign:
    """One step of a reduction. A sum of products of floats rounds once."""
    match reduction.combiner, term:
        case "add", Apply(function="multiply") as product if product.dtype in FLOATS:
            return Assign(register, call("multiply_add", *product.arguments, register))
    return Assign(register, call(reduction.combiner, register, term))
