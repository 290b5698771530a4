"""Attention on a CPU for a few queries at a time, as in decoding, and for heads too wide for `by_lanes`.

Vectors run along a head in both products, and along the keys in the softmax between them.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from axiscope.ir.arithmetic import add, affine, call, const, flatten, variable
from axiscope.ir.expression import Expr, loads_in
from axiscope.ir.types import FLOATS, TensorType
from axiscope.kernels.accesses import at_lane, runs_along
from axiscope.kernels.attention import Product, numbered
from axiscope.kernels.loop_ir import (
    LANE,
    Assign,
    Block,
    Fold,
    For,
    Prefetch,
    Register,
    Shared,
    SharedLoad,
    SharedStore,
    Statement,
    substituted,
)
from axiscope.kernels.online.cpu_schedule import OnlineSchedule
from axiscope.kernels.online.cpu_task import Task, in_tiles, raised
from axiscope.kernels.online.running import Running, evaluated
from axiscope.kernels.online.skipping import Span

KEYS_AHEAD = 16
Cells = dict[tuple[int, Expr], Register]  # by row, and by key or column


class ByRows(Task):
    def __init__(self, schedule: OnlineSchedule, known: Mapping[Expr, Expr], rows: Span, columns: Span) -> None:
        super().__init__(schedule, known, rows, columns)
        sizes = [(numbered("scores", number), self.keys) for number in range(len(self.parts.products))]
        *self.dots, self.sums = (
            Shared(name, TensorType((rows.size * size,), self.dtype)) for name, size in (*sizes, ("sums", columns.size))
        )
        self.scores = self.dots[0]
        self.running = [Running(self.parts, {**known, rows.axis: rows.at(row)}, row) for row in range(rows.size)]
        self.zero = const(0, self.dtype)

    def place(self, buffer: Shared, row: int, index: Expr) -> Expr:
        return add(index, row * buffer.type.size // self.rows.size)

    def read(self, buffer: Shared, row: int, index: Expr) -> Expr:
        return SharedLoad(self.dtype, buffer, self.place(buffer, row, index))

    def write(self, buffer: Shared, row: int, index: Expr, value: Expr) -> SharedStore:
        return SharedStore(buffer, self.place(buffer, row, index), value)

    def vectors(self, extent: int) -> Iterator[tuple[int, int, int]]:
        """The start, the number and the lanes of the whole vectors that cover `extent`, and then of a narrower one."""
        full, rest = divmod(extent, self.schedule.lanes)
        yield from [(0, full, self.schedule.lanes)] * bool(full) + [(extent - rest, 1, rest)] * bool(rest)

    def in_vectors(self, extent: int, most: int, body: Callable[[Sequence[Expr], int], Block]) -> Block:
        """`body` gets the indices of up to `most` vectors, and their lanes."""

        def loops(start: int, count: int, lanes: int) -> Block:
            lane = variable(LANE, lanes)
            return in_tiles(
                "vectors", count, most, lambda some: body([affine([(n, lanes), (lane, 1)], start) for n in some], lanes)
            )

        return tuple(itertools.chain(*itertools.starmap(loops, self.vectors(extent))))

    def cells(self, indices: Sequence[Expr], lanes: int, name: str = "r") -> Cells:
        pairs = itertools.product(range(self.rows.size), indices)
        return {pair: Register(self.dtype, f"{name}{number}", lanes) for number, pair in enumerate(pairs)}

    def run(self) -> Block:
        def clear(columns: Sequence[Expr], lanes: int) -> Block:
            return tuple(self.write(self.sums, *cell, self.zero) for cell in self.cells(columns, lanes))

        def store(columns: Sequence[Expr], lanes: int) -> Block:
            results = (
                self.running[row].result(self.columns.at(column), self.read(self.sums, row, column), lanes)
                for row, column in self.cells(columns, lanes)
            )
            return tuple(itertools.chain(*results))

        return (
            *self.in_vectors(self.columns.size, 1, clear),
            *itertools.chain(*(running.start() for running in self.running)),
            *self.sweep(),
            *itertools.chain(*((*running.finish(), *running.statistics()) for running in self.running)),
            *self.in_vectors(self.columns.size, 1, store),
        )

    def block(self, first: Expr, count: int) -> Block:
        tile = self.schedule.vectors
        return (
            *itertools.chain(
                *(self.totals(*pair, first, count) for pair in zip(self.parts.products, self.dots, strict=True))
            ),
            *itertools.chain(*(self.weights(row, first, count) for row in range(self.rows.size))),
            *self.in_vectors(self.columns.size, tile, lambda some, lanes: self.weigh(first, count, some, lanes)),
        )

    def totals(self, product: Product, buffer: Shared, first: Expr, count: int) -> Block:
        tile, along_keys = self.schedule.vectors, partial(self.dots_along_keys, product, buffer, first)
        if any(runs_along(self.schedule.form, load, self.parts.key) for load in loads_in(product.keyed)):
            return self.in_vectors(count, tile, along_keys)
        return in_tiles("tile", count, tile, partial(self.dots_along_depth, product, buffer, first))

    def terms(self, product: Product, cells: Cells, first: Expr, depth: Expr) -> Block:
        statements: list[Statement] = []
        for (row, key), cell in cells.items():
            known = {**self.running[row].known, self.parts.key: add(first, key), product.depth: depth}
            factors = evaluated(product.query, known), evaluated(product.keyed, known)
            statements.append(Assign(cell, call("multiply_add", *factors, cell)))
            if not row and product.depth is not depth:
                statements += self.ahead(product.keyed, known)
        return tuple(statements)

    def ahead(self, factor: Expr, known: Mapping[Expr, Expr]) -> list[Statement]:
        """One head's keys lie far apart in a cache, so the processor does not fetch them ahead by itself."""
        operands, key = self.schedule.form.operands, self.parts.key
        known = {**known, key: add(known[key], KEYS_AHEAD)}
        loads = (load for load in loads_in(factor) if key in load.variables and load.dtype in FLOATS)
        places = ((load.operand, flatten(load.indices, operands[load.operand].shape)) for load in loads)
        return [Prefetch(operand, at_lane(substituted(place, known), 0)) for operand, place in places]

    def dots_along_depth(self, product: Product, buffer: Shared, first: Expr, keys: Sequence[Expr]) -> Block:
        dots = self.cells(keys, 1, "folded")
        statements: list[Statement] = [Assign(dot, self.zero) for dot in dots.values()]
        for start, count, lanes in self.vectors(product.depth.extent):
            cells, turn = self.cells(keys, lanes), variable("depth", count)
            depth = affine([(turn, lanes), (variable(LANE, lanes), 1)], start)
            statements += [
                *(Assign(cell, self.zero) for cell in cells.values()),
                For(turn, self.terms(product, cells, first, depth)),
                *(Fold(dots[at], "add", cell) for at, cell in cells.items()),
            ]
        return (*statements, *(self.write(buffer, *at, dot) for at, dot in dots.items()))

    def dots_along_keys(self, product: Product, buffer: Shared, first: Expr, keys: Sequence[Expr], lanes: int) -> Block:
        """For keys that are stored transposed."""
        cells = self.cells(keys, lanes)
        return (
            *(Assign(cell, self.zero) for cell in cells.values()),
            For(product.depth, self.terms(product, cells, first, product.depth)),
            *(self.write(buffer, *at, cell) for at, cell in cells.items()),
        )

    def weights(self, row: int, first: Expr, count: int) -> Block:
        running, (weights, maxima, sums) = self.running[row], (list[Statement]() for _ in range(3))
        for start, turns, lanes in self.vectors(count):
            turn, cell, part = variable("key", turns), *(Register(self.dtype, name, lanes) for name in ("r0", "r1"))
            key = affine([(turn, lanes), (variable(LANE, lanes), 1)], start)
            held, keep = self.read(self.scores, row, key), self.write(self.scores, row, key, cell)
            score = running.score(cell, [self.read(buffer, row, key) for buffer in self.dots], add(first, key))
            weights.append(For(turn, (*score, keep)))
            maxima += [
                Assign(part, const(-math.inf, self.dtype)),
                For(turn, (*score, keep, raised(part, cell))),
                Fold(running.largest, "maximum", part),
            ]
            sums += [
                Assign(part, self.zero),
                For(turn, (Assign(cell, running.weight(held)), keep, Assign(part, add(part, cell)))),
                Fold(running.weights, "add", part),
            ]
        return (*maxima, *running.rescale(), *sums) if self.parts.softmax else tuple(weights)

    def weigh(self, first: Expr, count: int, columns: Sequence[Expr], lanes: int) -> Block:
        parts, key, cells = self.parts, variable("key", count), self.cells(columns, lanes)
        shrunk, terms = [], list[Statement]()
        for (row, column), cell in cells.items():
            known = {**self.known, parts.key: add(first, key), parts.column: self.columns.at(column)}
            factors = self.read(self.scores, row, key), evaluated(parts.value, known)
            shrunk.append(Assign(cell, self.running[row].shrunk(self.read(self.sums, row, column))))
            terms.append(Assign(cell, call("multiply_add", *factors, cell)))
            terms += [] if row else self.ahead(parts.value, known)
        return (*shrunk, For(key, tuple(terms)), *(self.write(self.sums, *at, cell) for at, cell in cells.items()))
