"""Lowers a staged contraction: a pipeline from memory through shared memory and registers to the multipliers.

A turn of the loop works on one tile of the sum, in unrolled steps. With three stages, turn t is:

    step 0      read the fragments of step 1          start to fetch tile t + 2      multiply step 0
    …
    last step   finish fetching tile t + 1, barrier   read step 0 of tile t + 1      multiply the last step

One barrier is enough, as tile t + 2 replaces tile t - 1, which every thread had read before the last barrier.
"""

import itertools
from collections.abc import Iterator, Sequence

from axiscope.ir.arithmetic import affine, call, const, floor_divide, floor_mod, select, variable
from axiscope.ir.conditions import TRUE
from axiscope.ir.cut import ceil_divide
from axiscope.ir.expression import Expr, Load
from axiscope.ir.types import TensorType
from axiscope.kernels.accesses import at_lane, part_of
from axiscope.kernels.gpu_lowering import ThreadLowering, guarded
from axiscope.kernels.gpu_schedule import FRAGMENT, GpuSchedule, Staged
from axiscope.kernels.loop_ir import (
    LANE,
    Assign,
    Await,
    Barrier,
    Block,
    Commit,
    Copy,
    For,
    LoadMatrices,
    MultiplyMatrices,
    Part,
    Register,
    Shared,
    SharedLoad,
    SharedStore,
    Statement,
    combine,
    substituted,
)


class StagedLowering(ThreadLowering):
    """Each thread multiplies a few rows by a few columns. Shared memory holds both factors as `[depth, axis]`."""

    def __init__(self, schedule: GpuSchedule) -> None:
        super().__init__(schedule)
        assert schedule.accumulated is not None
        self.reduction, self.sides, self.depth = schedule.accumulated, schedule.staged, schedule.sweep.step
        self.corner = self.starts({loop: at for loop, at in self.bound.items() if loop.kind == "block"})
        # Where this thread or warp starts within the block's tile, and its cells from there.
        self.own = self.starts({loop: at for loop, at in self.bound.items() if loop.kind == "thread"})
        self.rows, self.columns = map(self._cells, self.sides)
        self.lanes = schedule.count("vector")
        for side, name in zip(self.sides, ("rows", "columns"), strict=True):
            size = schedule.stages * self.depth * (side.size + side.padding)
            self.shared[name] = Shared(name, TensorType((size,), side.dtype))
        self.buffers = dict(zip(self.sides, self.shared.values(), strict=True))

    def _cells(self, side: Staged) -> list[int]:
        loops = [loop for loop in self.schedule.loops if loop.axis is side.axis and loop.kind == "unrolled"]
        return [sum(offsets) for offsets in itertools.product(*(range(0, loop.span, loop.step) for loop in loops))]

    def body(self) -> Block:
        stages, steps = self.schedule.stages, self.schedule.count("unrolled", axis=self.schedule.sweep.axis)
        copies = any(side.is_copied for side in self.sides)
        commit, wait = ([Commit()], [Await(stages - 2)]) if copies else ([], [])
        totals = self.totals()
        statements: list[Statement] = [Assign(total, const(0, total.dtype)) for total in totals.values()]
        for tile in range(stages - 1):
            statements += [*itertools.chain(*(part for piece in self._fetch(const(tile)) for part in piece)), *commit]
        fragments: tuple[dict[tuple[Staged, int], Register], ...] = ({}, {})
        statements += [*wait, Barrier(), *self.read(fragments[0], const(0), 0)]

        turn = variable("turn", self.schedule.sweep.iterations)
        pieces = list(self._fetch(affine([(turn, 1)], stages - 1)))
        loop: list[Statement] = []
        for step in range(steps):
            if step == steps - 1:
                loop += [*itertools.chain(*(finish for _, finish in pieces)), *commit, *wait, Barrier()]
            stage = floor_mod(affine([(turn, 1)], (step + 1) // steps), stages)
            loop += self.read(fragments[(step + 1) % 2], stage, (step + 1) % steps)
            # With time in hand, copies are spread over the steps, so that they do not queue behind each other.
            spread = steps - 1 if stages > 2 and all(side.is_copied for side in self.sides) else 1
            loop += itertools.chain(
                *(start for n, (start, _) in enumerate(pieces) if n * spread // len(pieces) == step)
            )
            loop += self.multiply(totals, fragments[step % 2])
        return (*statements, For(turn, tuple(loop)), *[Await(0)] * copies, *self.finish(totals))

    def _fetch(self, tile: Expr) -> Iterator[tuple[Block, Block]]:
        """For each piece of a tile that this thread moves: what starts the move, and what finishes it."""
        sweep, threads = self.schedule.sweep, self.schedule.threads
        stage = floor_mod(tile, self.schedule.stages)
        # Past the end it fetches the last tile again, for nobody, which keeps branches out of the loop.
        tile = tile if call("less", tile, sweep.iterations) is TRUE else call("minimum", tile, sweep.iterations - 1)
        for side, buffer in self.buffers.items():
            in_line = (self.depth if side.runs_deep else side.size) // side.lanes
            pieces, lane = side.size * self.depth // side.lanes, variable(LANE, side.lanes)
            for number in range(ceil_divide(pieces, threads)):
                piece = affine([(self.thread, 1)], number * threads)
                line, offset = floor_divide(piece, in_line), affine([(floor_mod(piece, in_line), side.lanes)])
                across, deep = (line, offset) if side.runs_deep else (offset, line)
                vector, is_needed = sweep.axis if side.runs_deep else side.axis, call("less", piece, pieces)
                starts = self.corner | {side.axis: affine([(self.corner[side.axis], 1), (across, 1)])}
                known, _ = self.locate(starts, vector, side.lanes)
                term, inside = self.locate({sweep.axis: affine([(tile, self.depth), (deep, 1)])}, vector, side.lanes)
                value, place = substituted(side.value, {**known, **term}), self.place(side, stage, across, deep)
                if side.is_copied:
                    source = at_lane(value, 0)
                    assert isinstance(source, Load)
                    yield guarded(is_needed, Copy(buffer, place, source, inside)), ()
                    continue
                held, pitch = self.register(value.dtype, side.lanes), side.size + side.padding if side.padding else 1
                start = Assign(held, select(inside, value, const(0, value.dtype)))
                yield (start,), guarded(is_needed, SharedStore(buffer, affine([(place, 1), (lane, pitch)]), held))

    def place(self, side: Staged, stage: Expr, across: Expr, deep: Expr) -> Expr:
        """Where an element of a tile lies in shared memory."""
        pitch = side.size + side.padding
        return affine([(stage, self.depth * pitch), (deep, pitch), (across, 1)])

    def totals(self) -> dict[tuple[int, int], Register]:
        return {
            cell: self.register(self.reduction.dtype, self.lanes) for cell in itertools.product(self.rows, self.columns)
        }

    def _width(self, side: Staged) -> int:
        """How many neighbouring cells a thread reads at once."""
        last = [loop for loop in self.schedule.loops if loop.axis is side.axis][-1]
        return 1 if last.kind == "thread" else self.gpu.lanes([side.dtype], last.span)

    def read(self, fragments: dict[tuple[Staged, int], Register], stage: Expr, step: int) -> Iterator[Statement]:
        for side, cells in zip(self.sides, (self.rows, self.columns), strict=True):
            width = self._width(side)
            for cell in (cell for cell in cells if cell % width == 0):
                register = fragments.setdefault((side, cell), self.register(side.value.dtype, width))
                across = affine([(self.own[side.axis], 1), (variable(LANE, width), 1)], cell)
                place = self.place(side, stage, across, const(step))
                yield Assign(register, SharedLoad(register.dtype, self.buffers[side], place))

    def multiply(
        self, totals: dict[tuple[int, int], Register], fragments: dict[tuple[Staged, int], Register]
    ) -> Iterator[Statement]:
        widths = [self._width(side) for side in self.sides]
        for cell, total in totals.items():
            each = zip(self.sides, cell, widths, (1, self.lanes), strict=True)
            factors = (part_of(fragments[side, at - at % width], at % width, lanes) for side, at, width, lanes in each)
            yield combine(self.reduction, total, call("multiply", *factors))

    def finish(self, totals: dict[tuple[int, int], Register]) -> Iterator[Statement]:
        for (row, column), total in totals.items():
            yield from self.store_cell((const(row), const(column)), total, 0, self.lanes)

    def store_cell(self, cell: Sequence[Expr], total: Register, first: int, lanes: int) -> Iterator[Statement]:
        """Apply the tail to some lanes of a total, which are neighbours in a row, and store them."""
        column = self.sides[1].axis
        width = lanes if column.extent % lanes == 0 else 1
        for lane in range(0, lanes, width):
            starts = dict(self.corner)
            for side, at, shift in zip(self.sides, cell, (0, lane), strict=True):
                starts[side.axis] = affine([(self.corner[side.axis], 1), (self.own[side.axis], 1), (at, 1)], shift)
            known, inside = self.locate(starts, column, width)
            yield from self.store({**known, self.reduction: part_of(total, first + lane, width)}, inside, width)


class TensorLowering(StagedLowering):
    """Each warp multiplies squares of 16 on tensor cores. A tile keeps the orientation that it has in memory."""

    def place(self, side: Staged, stage: Expr, across: Expr, deep: Expr) -> Expr:
        """Runs of 16 bytes change places within their line, so that eight lines of one run cover all 32 banks."""
        line, offset, pitch = (across, deep, self.depth) if side.runs_deep else (deep, across, side.size)
        runs = min(pitch // 8, 8)
        run = call("xor", floor_mod(floor_divide(offset, 8), runs), floor_mod(floor_divide(line, 8 // runs), runs))
        rest = [(floor_divide(offset, 8 * runs), 8 * runs), (run, 8), (floor_mod(offset, 8), 1)]
        return affine([(stage, self.depth * side.size), (line, pitch), *rest])

    def totals(self) -> dict[tuple[int, int], Register]:
        halves = [column + half for column in self.columns for half in (0, 8)]
        # Every other row goes backwards, so that each multiplication keeps an operand of the one before.
        cells = ((row, column) for n, row in enumerate(self.rows) for column in halves[:: -1 if n % 2 else 1])
        return {cell: self.register(self.reduction.dtype, 4) for cell in cells}

    def read(self, fragments: dict[tuple[Staged, int], Register], stage: Expr, step: int) -> Iterator[Statement]:
        line, low, high = (floor_mod(floor_divide(self.thread, bit), size) for bit, size in ((1, 8), (8, 2), (16, 2)))
        # The quarters of the left square go down its rows first. Those of the right go along the sum first.
        for side, cells, halves in zip(self.sides, (self.rows, self.columns), ((low, high), (high, low)), strict=True):
            for cell in cells:
                register = fragments.setdefault((side, cell), self.register("int32", 4))
                across = affine([(self.own[side.axis], 1), (halves[0], 8), (line, side.runs_deep)], cell)
                deep = affine([(halves[1], 8), (line, not side.runs_deep)], step * FRAGMENT)
                place = self.place(side, stage, across, deep)
                yield LoadMatrices(register, self.buffers[side], place, transposed=not side.runs_deep)

    def multiply(
        self, totals: dict[tuple[int, int], Register], fragments: dict[tuple[Staged, int], Register]
    ) -> Iterator[Statement]:
        left, right = self.sides
        for (row, column), total in totals.items():
            half = Part("int32", fragments[right, column - column % FRAGMENT], column % FRAGMENT // 4, 2)
            yield MultiplyMatrices(total, fragments[left, row], half, left.dtype)

    def finish(self, totals: dict[tuple[int, int], Register]) -> Iterator[Statement]:
        """Thread 4g + t of a warp has columns 2t and 2t + 1 of rows g and g + 8."""
        group, pair = floor_mod(floor_divide(self.thread, 4), 8), floor_mod(self.thread, 4)
        for row, half in itertools.product(self.rows, (0, 1)):
            for column in sorted(column for same, column in totals if same == row):
                cell = affine([(group, 1)], row + 8 * half), affine([(pair, 2)], column)
                yield from self.store_cell(cell, totals[row, column], 2 * half, 2)
