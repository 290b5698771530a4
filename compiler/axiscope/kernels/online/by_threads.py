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
        self.queries, self.tile, self.shares, self.maxima = schedule.buffers.values()
        self.member, self.wide = floor_mod(self.thread, TEAM), self.gpu.lanes([self.parts.dtype], schedule.padding)
        rows = [affine([(floor_divide(self.thread, TEAM), schedule.own)], row) for row in range(schedule.own)]
        self.running = {
            row: Running(self.parts, {**self.known, self.parts.row: self.rows.at(row)}, number)
            for number, row in enumerate(rows)
        }
        self.own_keys = [add(self.member, first) for first in range(0, schedule.keys, TEAM)]
        starts = range(0, schedule.columns, TEAM * schedule.lanes)
        self.own_columns = [affine([(self.member, schedule.lanes)], first) for first in starts]
        self.scores = {cell: self.register() for cell in itertools.product(rows, self.own_keys)}
        self.totals = {cell: self.register(schedule.lanes) for cell in itertools.product(rows, self.own_columns)}

    def read(self, buffer: Shared, line: Expr, pitch: int, offset: Expr, lanes: int = 1) -> Expr:
        return SharedLoad(self.parts.dtype, buffer, affine([(line, pitch), (offset, 1), (variable(LANE, lanes), 1)]))

    def body(self) -> Block:
        parts, keys, size = self.parts, self.keys(self.turn), self.schedule.depth
        part = variable("part", ceil_divide(parts.depth.extent, size))
        depth = Span(parts.depth, affine([(part, size)]), size)
        queries = self.fetch(self.queries, parts.query, self.rows, depth)
        dots = (*self.fetch(self.tile, parts.keyed, keys, depth), Barrier(), self.dots())
        is_whole = part.extent == 1
        turn = (
            *(Assign(score, self.zero) for score in self.scores.values()),
            *(dots if is_whole else [For(part, (*queries, *dots, Barrier()))]),
            *self.own_maxima(),
            Barrier(),
            *self.fetch(self.tile, parts.value, keys, self.columns),
            *self.softmax(),
            Barrier(),
            self.weigh(),
            Barrier(),
        )
        return (
            *self.visible.search,
            *(queries if is_whole else ()),
            *itertools.chain(*(running.start() for running in self.running.values())),
            *(Assign(total, self.zero) for total in self.totals.values()),
            For(self.turn, turn, between=self.visible.between),
            *self.finish(),
        )

    def dots(self) -> For:
        lanes, pitch = self.wide, self.schedule.depth + self.schedule.padding
        step = variable("step", self.schedule.depth // lanes)
        queries, keys = ({line: self.register(lanes) for line in lines} for lines in (self.running, self.own_keys))
        statements = [
            Assign(register, self.read(buffer, line, pitch, multiply(step, lanes), lanes))
            for buffer, held in ((self.queries, queries), (self.tile, keys))
            for line, register in held.items()
        ]
        for lane, ((row, key), score) in itertools.product(range(lanes), self.scores.items()):
            factors = part_of(queries[row], lane, 1), part_of(keys[key], lane, 1)
            statements.append(Assign(score, call("multiply_add", *factors, score)))
        return For(step, tuple(statements))

    def own_maxima(self) -> Iterator[Statement]:
        for (row, key), score in self.scores.items():
            yield from self.score(self.running[row], score, score, key)
        for row, running in self.running.items():
            yield SharedStore(self.maxima, affine([(row, TEAM), (self.member, 1)]), running.largest)

    def softmax(self) -> Iterator[Statement]:
        others, pitch = self.register(self.wide), self.schedule.keys + self.schedule.padding
        for row, running in self.running.items():
            for first in range(0, TEAM, self.wide):
                yield Assign(others, self.read(self.maxima, row, TEAM, affine([], first), self.wide))
                yield Fold(running.largest, "maximum", others)
            yield from running.rescale()
        for (row, key), score in self.scores.items():
            yield SharedStore(self.shares, affine([(row, pitch), (key, 1)]), self.running[row].weight(score))
        for (row, _), total in self.totals.items():
            yield Assign(total, multiply(total, self.running[row].shrink))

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
            statements.append(Assign(running.weights, add(running.weights, weight)))
            for column, value in values.items():
                total = self.totals[row, column]
                statements.append(Assign(total, call("multiply_add", weight, value, total)))
        return For(key, tuple(statements))

    def finish(self) -> Iterator[Statement]:
        for row, running in self.running.items():
            yield from (*running.finish(), *self.store_statistics(running, row, self.member))
            for column in self.own_columns:
                yield from self.store(running, row, column, self.totals[row, column], self.schedule.lanes)
