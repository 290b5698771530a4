"""Attention on a CPU, where the lanes of every vector are queries.

So maxima and sums need no folding across lanes, and keys and values are read as scalars where they lie, with no
packing. A block's scores never leave the first-level cache.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from axiscope.ir.arithmetic import add, affine, call, const, variable
from axiscope.ir.expression import Expr, Var
from axiscope.ir.types import TensorType
from axiscope.kernels.attention import numbered
from axiscope.kernels.loop_ir import LANE, Assign, Block, For, Register, Shared, SharedLoad, SharedStore, Statement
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
        depths = [(numbered("queries", number), each.depth.extent) for number, each in enumerate(parts.products)]
        *self.queries, self.scores, self.sums = (
            Shared(name, TensorType((size * rows.size,), self.dtype))
            for name, size in (*depths, ("scores", self.keys), ("sums", parts.column.extent))
        )
        self.running = Running(parts, {**known, parts.row: add(rows.first, self.lane)}, lanes=rows.size)
        self.cells = [Register(self.dtype, f"r{number}", rows.size) for number in range(schedule.vectors)]

    def read(self, buffer: Shared, line: Expr) -> Expr:
        return SharedLoad(self.dtype, buffer, affine([(line, self.lane.extent), (self.lane, 1)]))

    def write(self, buffer: Shared, line: Expr, value: Expr) -> SharedStore:
        return SharedStore(buffer, affine([(line, self.lane.extent), (self.lane, 1)]), value)

    def run(self) -> Block:
        running, column = self.running, self.parts.column
        return (
            *(
                For(depth, (self.write(buffer, depth, evaluated(query, running.known)),))
                for buffer, (depth, query, *_) in zip(self.queries, self.parts.products, strict=True)
            ),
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
            *in_tiles("tile", count, tile, lambda keys: tuple(self.score(first, keys))),
            *((*running.rescale(), For(key, exponentials)) if self.parts.softmax else ()),
            *in_tiles("tile", self.parts.column.extent, tile, lambda some: self.weigh(first, key, some)),
        )

    def dots(self, number: int, first: Expr, keys: Sequence[Expr]) -> Block:
        """Leaves one product's totals in the cells."""
        product, cells = self.parts.products[number], list(zip(self.cells, keys, strict=False))

        def terms(depth: Expr) -> Iterable[Assign]:
            for cell, key in cells:
                keyed = evaluated(product.keyed, {**self.known, self.parts.key: add(first, key), product.depth: depth})
                yield Assign(cell, call("multiply_add", self.read(self.queries[number], depth), keyed, cell))

        return (*(Assign(cell, const(0, self.dtype)) for cell, _ in cells), _unrolled(product.depth, terms))

    def score(self, first: Expr, keys: Sequence[Expr]) -> Iterator[Statement]:
        """Of two products, the first waits where its score will be."""
        running, cells, waiting = self.running, list(zip(self.cells, keys, strict=False)), len(self.queries) - 1
        if waiting:
            yield from (*self.dots(0, first, keys), *(self.write(self.scores, key, cell) for cell, key in cells))
        yield from self.dots(waiting, first, keys)
        for cell, key in cells:
            yield from running.score(cell, [*[self.read(self.scores, key)] * waiting, cell], add(first, key))
            yield self.write(self.scores, key, cell)
            yield from [raised(running.largest, cell)] if self.parts.softmax else ()

    def weigh(self, first: Expr, key: Var, columns: Sequence[Expr]) -> Block:
        parts, cells = self.parts, list(zip(self.cells, columns, strict=False))

        def terms(key: Expr) -> Iterable[Assign]:
            for cell, column in cells:
                value = evaluated(parts.value, {**self.known, parts.key: add(first, key), parts.column: column})
                yield Assign(cell, call("multiply_add", self.read(self.scores, key), value, cell))

        return (
            *(Assign(cell, self.running.shrunk(self.read(self.sums, column))) for cell, column in cells),
            _unrolled(key, terms),
            *(self.write(self.sums, column, cell) for cell, column in cells),
        )
