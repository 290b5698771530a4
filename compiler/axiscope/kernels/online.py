"""Lowers attention to one kernel with an online softmax, so that the scores never leave the first-level cache.

The lanes of every vector are queries. So maxima and sums need no folding across lanes, and keys and values are read
as scalars where they lie, with no packing. For each block of keys a task computes the scores, raises its running
maximum, shrinks what it has summed so far to match, and adds the block's weighted values.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from axiscope.ir.arithmetic import (
    add,
    affine,
    call,
    cast,
    const,
    divide,
    multiply,
    select,
    subtract,
    unflatten,
    variable,
)
from axiscope.ir.cut import ceil_divide
from axiscope.ir.expression import Expr, Var
from axiscope.ir.types import TensorType, working_dtype
from axiscope.kernels.attention import OnlineSchedule, recognise
from axiscope.kernels.loop_ir import (
    LANE,
    Assign,
    Block,
    For,
    LoopNest,
    Register,
    Shared,
    SharedLoad,
    SharedStore,
    Store,
    Tiles,
    substituted,
)
from axiscope.ops.attention import Attention

UNROLLED = 4


def lower_online(schedule: OnlineSchedule) -> LoopNest:
    form, attention = schedule.form, recognise(schedule.form)
    assert attention is not None
    queries = min(schedule.sizes[0], attention.row.extent)
    full, rest = divmod(attention.row.extent, queries)
    shape = (*(axis.extent for axis in attention.batch), full + bool(rest))
    task, block = variable("task", math.prod(shape)), variable("queries", full)
    *batch, index = unflatten(task, shape)

    def body(start: Expr, lanes: int) -> Block:
        known = dict(zip(attention.batch, batch, strict=True)) | {attention.row: add(start, variable(LANE, lanes))}
        return _Task(attention, known, lanes, *schedule.sizes[1:]).run()

    tiles = Tiles(
        block, index, body(multiply(block, queries), queries), body(const(full * queries), rest) if rest else ()
    )
    return LoopNest(form.operands, form.result, (For(task, (tiles,), is_parallel=True),), task.extent)


def _in_tiles(name: str, extent: int, most: int, body: Callable[[Sequence[Expr]], Block]) -> Block:
    """Loops over `range(extent)` in tiles that differ by one at most, since a short tile would wait on itself."""
    count = ceil_divide(extent, most)
    size, longer = divmod(extent, count)
    parts = ((variable(name, longer), 0, size + 1), (variable(name, count - longer), longer * (size + 1), size))
    return tuple(
        For(counter, body([affine([(counter, width)], first + offset) for offset in range(width)]))
        for counter, first, width in parts
        if counter.extent
    )


def _unrolled(axis: Var, body: Callable[[Expr], Iterable[Assign]]) -> For:
    copies = math.gcd(axis.extent, UNROLLED)
    counter = variable(axis.name, axis.extent // copies)
    return For(counter, tuple(each for copy in range(copies) for each in body(affine([(counter, copies)], copy))))


class _Task:
    def __init__(self, attention: Attention, known: Mapping[Var, Expr], lanes: int, keys: int, tile: int) -> None:
        self.attention, self.known, self.lanes, self.tile = attention, known, lanes, tile
        self.dtype, self.keys = working_dtype(attention.total.dtype), min(keys, attention.key.extent)
        (self.depth,) = attention.dot.loops
        self.queries, self.scores, self.sums = (
            Shared(name, TensorType((size * lanes,), self.dtype))
            for name, size in (("queries", self.depth.extent), ("scores", self.keys), ("sums", attention.column.extent))
        )
        # The two sums, in their own types. A cast would round them, and a score can overflow before it is scaled.
        self.dot, self.total = (
            Register(attention.dot.dtype, "dot", lanes),
            Register(attention.total.dtype, "total", lanes),
        )
        names = itertools.chain(("largest", "before", "shift", "shrink", "weights"), (f"r{n}" for n in range(tile)))
        self.largest, self.before, self.shift, self.shrink, self.weights, *self.cells = (
            Register(self.dtype, name, lanes) for name in names
        )

    def at(self, value: Expr, *pairs: tuple[Expr, Expr]) -> Expr:
        """`value` in this task, and in the working type unless it is the result."""
        found = substituted(value, {**self.known, **dict(pairs)})
        return found if value is self.attention.body else cast(found, working_dtype(value.dtype))

    def read(self, buffer: Shared, line: Expr) -> Expr:
        return SharedLoad(self.dtype, buffer, affine([(line, self.lanes), (variable(LANE, self.lanes), 1)]))

    def write(self, buffer: Shared, line: Expr, value: Expr) -> SharedStore:
        return SharedStore(buffer, affine([(line, self.lanes), (variable(LANE, self.lanes), 1)]), value)

    def run(self) -> Block:
        attention, column, zero = self.attention, self.attention.column, const(0, self.dtype)
        full, rest = divmod(attention.key.extent, self.keys)
        block = variable("keys", full)
        finish = (
            Assign(self.total, multiply(self.read(self.sums, column), self.shrink)),
            Store(
                tuple(map(self.at, attention.place)), self.at(attention.body, (attention.total, self.total)), self.lanes
            ),
        )
        return (
            For(self.depth, (self.write(self.queries, self.depth, self.at(attention.query)),)),
            For(column, (self.write(self.sums, column, zero),)),
            Assign(self.largest, const(-math.inf, self.dtype)),
            Assign(self.weights, zero),
            For(block, self.block(multiply(block, self.keys), self.keys)),
            *(self.block(const(full * self.keys), rest) if rest else ()),
            Assign(self.shrink, divide(1, self.weights)),
            For(column, finish),
        )

    def block(self, first: Expr, count: int) -> Block:
        key, weight = variable("key", count), self.cells[0]
        # While every key so far is masked, shifting by the maximum would give NaN.
        shift = select(call("equal", self.largest, -math.inf), const(0, self.dtype), self.largest)
        exponentials = (
            Assign(weight, call("exp", subtract(self.read(self.scores, key), self.shift))),
            self.write(self.scores, key, weight),
            Assign(self.weights, add(self.weights, weight)),
        )
        return (
            Assign(self.before, self.largest),
            *_in_tiles("tile", count, self.tile, lambda keys: self.score(first, keys)),
            Assign(self.shift, shift),
            Assign(self.shrink, call("exp", subtract(self.before, self.shift))),
            Assign(self.weights, multiply(self.weights, self.shrink)),
            For(key, exponentials),
            *_in_tiles("tile", self.attention.column.extent, self.tile, lambda some: self.weigh(first, key, some)),
        )

    def score(self, first: Expr, keys: Sequence[Expr]) -> Block:
        attention = self.attention
        cells = [(cell, key, (attention.key, add(first, key))) for cell, key in zip(self.cells, keys, strict=False)]

        def terms(depth: Expr) -> Iterable[Assign]:
            for cell, _, at in cells:
                keyed = self.at(attention.keyed, at, (self.depth, depth))
                yield Assign(cell, call("multiply_add", self.read(self.queries, depth), keyed, cell))

        finish: Iterable[Block] = (
            (
                Assign(self.dot, cell),
                Assign(cell, self.at(attention.score, at, (attention.dot, self.dot))),
                self.write(self.scores, key, cell),
                # A NaN is passed over here, and spoils the sum instead.
                Assign(self.largest, select(call("less", self.largest, cell), cell, self.largest)),
            )
            for cell, key, at in cells
        )
        clear = (Assign(cell, const(0, self.dtype)) for cell, _, _ in cells)
        return (*clear, _unrolled(self.depth, terms), *itertools.chain(*finish))

    def weigh(self, first: Expr, key: Var, columns: Sequence[Expr]) -> Block:
        attention, cells = self.attention, list(zip(self.cells, columns, strict=False))

        def terms(key: Expr) -> Iterable[Assign]:
            for cell, column in cells:
                value = self.at(attention.value, (attention.key, add(first, key)), (attention.column, column))
                yield Assign(cell, call("multiply_add", self.read(self.scores, key), value, cell))

        return (
            *(Assign(cell, multiply(self.read(self.sums, column), self.shrink)) for cell, column in cells),
            _unrolled(key, terms),
            *(self.write(self.sums, column, cell) for cell, column in cells),
        )
