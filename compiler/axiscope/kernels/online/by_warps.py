"""Attention on tensor cores, in the manner of FlashAttention-2. Each warp has its own queries.

Thread 4g + t of a warp holds columns 2t and 2t + 1 of rows g and g + 8 of a 16×8 product. Two such products side by
side are laid out as the left factor of another, so the weights stay in registers. Each copy runs behind a product:

    wait for the keys, barrier       start to copy the values         scores
    wait for the values, barrier     start to copy the next keys      softmax, weighted values
"""

import itertools
import math
from collections.abc import Iterator

from axiscope.ir.arithmetic import add, affine, call, cast, const, floor_divide, floor_mod, multiply, select, variable
from axiscope.ir.expression import INDEX, Expr
from axiscope.kernels.accesses import part_of
from axiscope.kernels.gpu_schedule import FRAGMENT
from axiscope.kernels.loop_ir import (
    LANE,
    Assign,
    Await,
    Barrier,
    Block,
    Combine,
    Commit,
    For,
    LoadMatrices,
    MultiplyMatrices,
    Part,
    Register,
    RoundMatrices,
    Statement,
)
from axiscope.kernels.online.gpu_block import BlockLowering
from axiscope.kernels.online.gpu_schedule import GpuOnlineSchedule
from axiscope.kernels.online.running import Running
from axiscope.kernels.online.skipping import Span, clamped

HALF = FRAGMENT // 2
_SAME_ROW = 0b11  # the bits in which the threads that hold one row differ


class _Quick(Running):
    def exp(self, power: Expr) -> Expr:
        """The weights are rounded to 16 bits, so the GPU's own instruction is exact enough."""
        return call("approximate_exp2", multiply(power, 1 / math.log(2)))


def _times(value: Expr, factor: float) -> Expr:
    return value if factor == 1 else multiply(value, factor)


class ByWarps(BlockLowering):
    def __init__(self, schedule: GpuOnlineSchedule) -> None:
        super().__init__(schedule)
        self.queries, self.keyed = self.per_product("queries"), self.per_product("keys")
        self.values = schedule.buffers["values"]
        *factors, self.value = schedule.halves
        self.factors = list(zip(factors[::2], factors[1::2], strict=True))
        self.corner = affine([(floor_divide(self.thread, self.gpu.warp), schedule.own)])
        self.pair, self.squares = floor_mod(self.thread, 4), range(0, schedule.own, FRAGMENT)
        group = floor_mod(floor_divide(self.thread, 4), HALF)
        self.own_rows = {row: affine([(self.corner, 1), (group, 1)], row) for row in range(0, schedule.own, HALF)}
        self.running = {
            row: _Quick(self.parts, {**self.known, self.parts.row: self.rows.at(index)}, row)
            for row, index in self.own_rows.items()
        }
        *self.dots, self.totals = (
            {cell: self.register(4) for cell in itertools.product(self.squares, range(0, size, HALF))}
            for size in (*[schedule.keys] * len(self.factors), schedule.columns)
        )
        # By row, and by key counted from the thread's first.
        cells = itertools.product(self.own_rows, range(0, schedule.keys, HALF), (0, 1))
        self.scores = {(row, key + second): self.register() for row, key, second in cells}
        # For `LoadMatrices`: the line that this thread names, and the two bits of its matrix's number.
        self.line, self.low, self.high = (
            floor_mod(floor_divide(self.thread, bit), size) for bit, size in ((1, 8), (8, 2), (16, 2))
        )

    def body(self) -> Block:
        value, (search, between) = self.value.half, self.visible

        def fetch_factors(side: int, lines: Span) -> Iterator[Statement]:
            buffers = self.keyed if side else self.queries
            for buffer, pair, product in zip(buffers, self.factors, self.parts.products, strict=True):
                yield from self.fetch(
                    buffer, pair[side].half, lines, Span(product.depth, const(0), self.schedule.depth)
                )

        def fetch_keys(turn: Expr) -> Block:
            """Past the end it fetches the last block again, for nobody."""
            return (*fetch_factors(1, self.keys(clamped(turn, self.turn.extent))), Commit())

        turn = (
            *(Await(0), Barrier(), *self.fetch(self.values, value, self.keys(self.turn), self.columns), Commit()),
            *itertools.chain(*map(self.multiply_keys, range(len(self.factors)))),
            *(Await(0), Barrier(), *fetch_keys(add(self.turn, 1))),
            *self.own_scores(),
            *(self.softmax() if self.parts.softmax else ()),
            *self.multiply_values(),
        )
        return (
            *fetch_factors(0, self.rows),
            *search,
            *fetch_keys(call("maximum", cast(between[0], INDEX), 0) if between else const(0)),
            *itertools.chain(*(running.start(call("less", self.pair, 1)) for running in self.running.values())),
            *(Assign(total, self.zero) for total in self.totals.values()),
            For(self.turn, turn, between=between),
            Await(0),
            *self.finish(),
        )

    def place(self, width: int, line: Expr | int, offset: int, down: Expr, across: Expr) -> Expr:
        """In a square of four matrices, where `down` and `across` choose one."""
        pitch = width + self.schedule.padding
        return affine([(add(self.line, line), pitch), (down, HALF * pitch), (across, HALF)], offset)

    def products(
        self,
        totals: dict[tuple[int, int], Register],
        left: dict[int, Register],
        right: Register,
        first: int,
        dtype: str,
    ) -> Iterator[Statement]:
        for row, half in itertools.product(self.squares, (0, 1)):
            yield MultiplyMatrices(
                totals[row, first + half * HALF], left[row], Part("int32", right, 2 * half, 2), dtype
            )

    def multiply_keys(self, number: int) -> Iterator[Statement]:
        queries, keyed, dots = self.queries[number], self.keyed[number], self.dots[number]
        depth, right = self.schedule.depth, self.register(4, "int32")
        left = {row: self.register(4, "int32") for row in self.squares}
        yield from (Assign(dot, self.zero) for dot in dots.values())
        for step in range(0, depth, FRAGMENT):
            for row, register in left.items():
                place = self.place(depth, add(self.corner, row), step, self.low, self.high)
                yield LoadMatrices(register, queries, place, transposed=False)
            for key in range(0, self.schedule.keys, FRAGMENT):
                yield LoadMatrices(right, keyed, self.place(depth, key, step, self.high, self.low), False)
                yield from self.products(dots, left, right, key, keyed.type.dtype)

    def own_scores(self) -> Iterator[Statement]:
        for (row, key), score in self.scores.items():
            square, lane = (row - row % FRAGMENT, key - key % HALF), row % FRAGMENT // 4 + key % HALF
            dots = [
                _times(part_of(totals[square], lane, 1), query.factor * keyed.factor)
                for totals, (query, keyed) in zip(self.dots, self.factors, strict=True)
            ]
            yield from self.score(self.running[row], score, dots, affine([(self.pair, 2)], key))

    def softmax(self) -> Iterator[Statement]:
        for running in self.running.values():
            yield from (Combine(running.largest, "maximum", _SAME_ROW), *running.rescale())
        is_upper = call("less", variable(LANE, 4), 2)
        for (row, _), total in self.totals.items():
            shrink = select(is_upper, self.running[row].shrink, self.running[row + HALF].shrink)
            yield Assign(total, multiply(total, shrink))
        for (row, _), score in self.scores.items():
            running = self.running[row]
            yield from (Assign(score, running.weight(score)), Assign(running.weights, add(running.weights, score)))

    def multiply_values(self) -> Iterator[Statement]:
        columns, dtype, right = self.schedule.columns, self.values.type.dtype, self.register(4, "int32")
        left = {row: self.register(4, "int32") for row in self.squares}
        for key in range(0, self.schedule.keys, FRAGMENT):
            for row, register in left.items():
                cells = itertools.product((key, key + HALF), (row, row + HALF), (0, 1))
                weights = tuple(self.scores[down, across + second] for across, down, second in cells)
                yield RoundMatrices(register, weights, dtype)
            for column in range(0, columns, FRAGMENT):
                yield LoadMatrices(right, self.values, self.place(columns, key, column, self.low, self.high), True)
                yield from self.products(self.totals, left, right, column, dtype)

    def finish(self) -> Iterator[Statement]:
        lanes = math.gcd(self.parts.column.extent, 2)
        for row, running in self.running.items():
            yield from [Combine(running.weights, "add", _SAME_ROW)] if self.parts.softmax else ()
            yield from (*running.finish(), *self.store_statistics(running, self.own_rows[row], self.pair))
            for column, lane in itertools.product(range(0, self.schedule.columns, HALF), range(0, 2, lanes)):
                summed = part_of(self.totals[row - row % FRAGMENT, column], row % FRAGMENT // 4 + lane, lanes)
                offset, scaled = affine([(self.pair, 2)], column + lane), _times(summed, self.value.factor)
                yield from self.store(running, self.own_rows[row], offset, scaled, lanes)
