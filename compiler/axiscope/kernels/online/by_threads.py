"""Attention on any GPU, with shared memory and barriers alone.

A team of 16 threads has a few queries. Its members share out the keys of a block to find the scores, and then the
columns to sum the values, so the weights change hands through shared memory in between.
"""

import itertools
from collections.abc import Iterator

from axiscope.ir.arithmetic import add, affine, call, floor_divide, floor_mod, multiply, variable
from axiscope.ir.cut import ceil_divide
from axiscope.ir.expression import Expr
from axiscope.kernels.accesses import part_of
from axiscope.kernels.loop_ir import (
    LANE,
    Assign,
    Barrier,
    Block,
    Fold,
    For,
    Shared,
    SharedLoad,
    SharedStore,
    Statement,
)
from axiscope.kernels.online.gpu_block import BlockLowering
from axiscope.kernels.online.gpu_schedule import TEAM, GpuOnlineSchedule
from axiscope.kernels.online.running import Running
from axiscope.kernels.online.skipping import Span


class ByThreads(BlockLowering):
    def __init__(self, schedule: GpuOnlineSchedule) -> None:
        super().__init__(schedule)
        self.queries = self.per_product("queries")
        self.tile, self.shares = schedule.buffers["keys_or_values"], schedule.buffers["shares"]
        self.member, self.wide = floor_mod(self.thread, TEAM), self.gpu.lanes([self.parts.dtype], schedule.padding)
        rows = [affine([(floor_divide(self.thread, TEAM), schedule.own)], row) for row in range(schedule.own)]
        self.running = {
            row: Running(self.parts, {**self.known, self.parts.row: self.rows.at(row)}, number)
            for number, row in enumerate(rows)
        }
        self.own_keys = [add(self.member, first) for first in range(0, schedule.keys, TEAM)]
        starts = range(0, schedule.columns, TEAM * schedule.lanes)
        self.own_columns = [affine([(self.member, schedule.lanes)], first) for first in starts]
        self.dots = [{cell: self.register() for cell in itertools.product(rows, self.own_keys)} for _ in self.queries]
        self.scores = self.dots[0]
        self.totals = {cell: self.register(schedule.lanes) for cell in itertools.product(rows, self.own_columns)}

    def read(self, buffer: Shared, line: Expr, pitch: int, offset: Expr, lanes: int = 1) -> Expr:
        return SharedLoad(self.parts.dtype, buffer, affine([(line, pitch), (offset, 1), (variable(LANE, lanes), 1)]))

    def body(self) -> Block:
        parts, keys, numbers = self.parts, self.keys(self.turn), range(len(self.queries))
        once, products = zip(*map(self.product, numbers), strict=True)
        turn = (
            *(Assign(dot, self.zero) for dots in self.dots for dot in dots.values()),
            *itertools.chain(*products),
            *self.own_scores(),
            Barrier(),
            *self.fetch(self.tile, parts.value, keys, self.columns),
            *(self.rescale() if parts.softmax else ()),
            *self.share(),
            Barrier(),
            self.weigh(),
            Barrier(),
        )
        return (
            *self.visible.search,
            *itertools.chain(*once),
            *itertools.chain(*(running.start() for running in self.running.values())),
            *(Assign(total, self.zero) for total in self.totals.values()),
            For(self.turn, turn, between=self.visible.between),
            *self.finish(),
        )

    def product(self, number: int) -> tuple[Block, Block]:
        """What is done once for it, and what in each turn. Queries that fit in shared memory whole stay there."""
        product, size = self.parts.products[number], self.schedule.depth
        part = variable("part", ceil_divide(product.depth.extent, size))
        depth = Span(product.depth, affine([(part, size)]), size)
        queries = self.fetch(self.queries[number], product.query, self.rows, depth)
        dots = (*self.fetch(self.tile, product.keyed, self.keys(self.turn), depth), Barrier(), self.multiply(number))
        if part.extent > 1:
            return (), (For(part, (*queries, *dots, Barrier())),)
        is_last = number == len(self.queries) - 1  # a barrier follows the scores
        return queries, dots if is_last else (*dots, Barrier())

    def multiply(self, number: int) -> For:
        lanes, pitch = self.wide, self.schedule.depth + self.schedule.padding
        step = variable("step", self.schedule.depth // lanes)
        queries, keys = ({line: self.register(lanes) for line in lines} for lines in (self.running, self.own_keys))
        statements = [
            Assign(register, self.read(buffer, line, pitch, multiply(step, lanes), lanes))
            for buffer, held in ((self.queries[number], queries), (self.tile, keys))
            for line, register in held.items()
        ]
        for lane, ((row, key), score) in itertools.product(range(lanes), self.dots[number].items()):
            factors = part_of(queries[row], lane, 1), part_of(keys[key], lane, 1)
            statements.append(Assign(score, call("multiply_add", *factors, score)))
        return For(step, tuple(statements))

    def own_scores(self) -> Iterator[Statement]:
        for (row, key), score in self.scores.items():
            yield from self.score(self.running[row], score, [dots[row, key] for dots in self.dots], key)
        for row, running in self.running.items() if self.parts.softmax else ():
            yield SharedStore(self.schedule.buffers["maxima"], affine([(row, TEAM), (self.member, 1)]), running.largest)

    def rescale(self) -> Iterator[Statement]:
        others, maxima = self.register(self.wide), self.schedule.buffers["maxima"]
        for row, running in self.running.items():
            for first in range(0, TEAM, self.wide):
                yield Assign(others, self.read(maxima, row, TEAM, affine([], first), self.wide))
                yield Fold(running.largest, "maximum", others)
            yield from running.rescale()

    def share(self) -> Iterator[Statement]:
        pitch, softmax = self.schedule.keys + self.schedule.padding, self.parts.softmax
        for (row, key), score in self.scores.items():
            weight = self.running[row].weight(score) if softmax else score
            yield SharedStore(self.shares, affine([(row, pitch), (key, 1)]), weight)
        for (row, _), total in self.totals.items() if softmax else ():
            yield Assign(total, self.running[row].shrunk(total))

    def weigh(self) -> For:
        """Every member meets every weight here, so each has the whole sum of them."""
        schedule, key, weight = self.schedule, variable("key", self.schedule.keys), self.register()
        values = {column: self.register(schedule.lanes) for column in self.own_columns}
        statements = [
            Assign(value, self.read(self.tile, key, schedule.columns + schedule.padding, column, schedule.lanes))
            for column, value in values.items()
        ]
        for row, running in self.running.items():
            statements.append(Assign(weight, self.read(self.shares, row, schedule.keys + schedule.padding, key)))
            statements += [Assign(running.weights, add(running.weights, weight))] if self.parts.softmax else []
            for column, value in values.items():
                total = self.totals[row, column]
                statements.append(Assign(total, call("multiply_add", weight, value, total)))
        return For(key, tuple(statements))

    def finish(self) -> Iterator[Statement]:
        for row, running in self.running.items():
            yield from (*running.finish(), *self.store_statistics(running, row, self.member))
            for column in self.own_columns:
                yield from self.store(running, row, column, self.totals[row, column], self.schedule.lanes)
