"""Attention on a CPU, where the lanes of every vector are queries.

So maxima and sums need no folding across lanes, and keys and values are read as scalars where they lie, with no
packing. A block's scores never leave the first-level cache.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from axiscope.ir.arithmetic import add, affine, call, const, multiply, variable
from axiscope.ir.expression import Expr, Var
from axiscope.ir.types import TensorType
from axiscope.kernels.loop_ir import LANE, Assign, Block, For, Register, Shared, SharedLoad, SharedStore
from axiscope.kernels.online.cpu_schedule import OnlineSchedule
from axiscope.kernels.online.cpu_task import Task, in_tiles, raised
from axiscope.kernels.online.running import Running, evaluated
from axiscope.kernels.online.skipping import Span

UNROLLED = 4


def _unrolled(axis: Var, body: Callable[[Expr], Iterable[Assign]]) -> For:
    copies = math.gcd(axis.extent, UNROLLED)
    counter = variable(axis.name, axis.extent // copies)
    return For(counter, tuple(each for copy in range(copies) for each in body(affine([(counter, copies)], copy))))


class ByLanes(Task):
    def __init__(self, schedule: OnlineSchedule, known: Mapping[Expr, Expr], rows: Span, columns: Span) -> None:
        super().__init__(schedule, known, rows, columns)
        parts, self.lane = self.parts, variable(LANE, rows.size)
        self.queries, self.scores, self.sums = (
            Shared(name, TensorType((size * rows.size,), self.dtype))
            for name, size in (("queries", parts.depth.extent), ("scores", self.keys), ("sums", parts.column.extent))
        )
        self.running = Running(parts, {**known, parts.row: add(rows.first, self.lane)}, lanes=rows.size)
        self.cells = [Register(self.dtype, f"r{number}", rows.size) for number in range(schedule.vectors)]

    def read(self, buffer: Shared, line: Expr) -> Expr:
        return SharedLoad(self.dtype, buffer, affine([(line, self.lane.extent), (self.lane, 1)]))

    def write(self, buffer: Shared, line: Expr, value: Expr) -> SharedStore:
        return SharedStore(buffer, affine([(line, self.lane.extent), (self.lane, 1)]), value)

    def run(self) -> Block:
        running, depth, column = self.running, self.parts.depth, self.parts.column
        return (
            For(depth, (self.write(self.queries, depth, evaluated(self.parts.query, running.known)),)),
            For(column, (self.write(self.sums, column, const(0, self.dtype)),)),
            *running.start(),
            *self.sweep(),
            *running.finish(),
            For(column, running.result(column, self.read(self.sums, column), self.lane.extent)),
            *running.statistics(),
        )

    def block(self, first: Expr, count: int) -> Block:
        running, key, weight, tile = self.running, variable("key", count), self.cells[0], len(self.cells)
        exponentials = (
            Assign(weight, running.weight(self.read(self.scores, key))),
            self.write(self.scores, key, weight),
            Assign(running.weights, add(running.weights, weight)),
        )
        return (
            *in_tiles("tile", count, tile, lambda keys: self.score(first, keys)),
            *running.rescale(),
            For(key, exponentials),
            *in_tiles("tile", self.parts.column.extent, tile, lambda some: self.weigh(first, key, some)),
        )

    def score(self, first: Expr, keys: Sequence[Expr]) -> Block:
        parts, running, cells = self.parts, self.running, list(zip(self.cells, keys, strict=False))

        def terms(depth: Expr) -> Iterable[Assign]:
            for cell, key in cells:
                keyed = evaluated(parts.keyed, {**self.known, parts.key: add(first, key), parts.depth: depth})
                yield Assign(cell, call("multiply_add", self.read(self.queries, depth), keyed, cell))

        finish: Iterable[Block] = (
            (
                *running.score(cell, cell, add(first, key)),
                self.write(self.scores, key, cell),
                raised(running.largest, cell),
            )
            for cell, key in cells
        )
        clear = (Assign(cell, const(0, self.dtype)) for cell, _ in cells)
        return (*clear, _unrolled(parts.depth, terms), *itertools.chain(*finish))

    def weigh(self, first: Expr, key: Var, columns: Sequence[Expr]) -> Block:
        parts, cells = self.parts, list(zip(self.cells, columns, strict=False))

        def terms(key: Expr) -> Iterable[Assign]:
            for cell, column in cells:
                value = evaluated(parts.value, {**self.known, parts.key: add(first, key), parts.column: column})
                yield Assign(cell, call("multiply_add", self.read(self.scores, key), value, cell))

        return (
            *(Assign(cell, multiply(self.read(self.sums, column), self.running.shrink)) for cell, column in cells),
            _unrolled(key, terms),
            *(self.write(self.sums, column, cell) for cell, column in cells),
        )
