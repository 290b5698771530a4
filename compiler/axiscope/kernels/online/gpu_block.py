"""What both lowerings of attention for a GPU share: a block's rows and columns, and how tiles reach shared memory."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from axiscope.ir.arithmetic import add, affine, call, cast, const, floor_divide, floor_mod, select, unflatten, variable
from axiscope.ir.conditions import both
from axiscope.ir.cut import ceil_divide
from axiscope.ir.expression import Expr, Load, loads_in
from axiscope.kernels.accesses import at_lane, is_whole_vector, locate, runs_along
from axiscope.kernels.attention import numbered
from axiscope.kernels.gpu_lowering import guarded
from axiscope.kernels.gpu_schedule import COPY_BYTES, fetched_lanes
from axiscope.kernels.loop_ir import (
    LANE,
    Assign,
    Block,
    Copy,
    For,
    GpuNest,
    Register,
    Shared,
    SharedStore,
    Statement,
    substituted,
)
from axiscope.kernels.online.gpu_schedule import GpuOnlineSchedule
from axiscope.kernels.online.running import Running
from axiscope.kernels.online.skipping import Span, visible_blocks

UNROLLED = 8  # pieces of a tile that a thread moves without a loop


class BlockLowering(ABC):
    def __init__(self, schedule: GpuOnlineSchedule) -> None:
        self.schedule, self.parts, self.gpu = schedule, schedule.attention, schedule.gpu
        parts, self.thread = self.parts, variable("thread", schedule.threads)
        *batch, row, column = unflatten(variable("block", schedule.tasks), schedule.grid)
        self.known = dict[Expr, Expr](zip(parts.batch, batch, strict=True))
        # Under a causal mask the last rows take longest, so they start first.
        first = affine([(row, -schedule.rows)], (schedule.grid[-2] - 1) * schedule.rows)
        self.rows = Span(parts.row, first, schedule.rows)
        self.columns = Span(parts.column, affine([(column, schedule.columns)]), schedule.columns)
        self.turn = variable("turn", ceil_divide(parts.key.extent, schedule.keys))
        self.visible = visible_blocks(parts, self.known, self.rows, schedule.keys, self.gpu.warp, self.thread)
        self.numbers, self.zero = itertools.count(), const(0, parts.dtype)

    def run(self) -> GpuNest:
        schedule, shared = self.schedule, tuple(self.schedule.buffers.values())
        return GpuNest(
            schedule.form.operands, schedule.form.result, self.body(), schedule.tasks, schedule.threads, shared
        )

    @abstractmethod
    def body(self) -> Block: ...

    def register(self, lanes: int = 1, dtype: str | None = None) -> Register:
        return Register(dtype or self.parts.dtype, f"r{next(self.numbers)}", lanes)

    def keys(self, turn: Expr) -> Span:
        return Span(self.parts.key, affine([(turn, self.schedule.keys)]), self.schedule.keys)

    def per_product(self, name: str) -> list[Shared]:
        return [self.schedule.buffers[numbered(name, number)] for number in range(len(self.parts.products))]

    def fetch(self, buffer: Shared, value: Expr, lines: Span, along: Span) -> Block:
        """Fill the buffer with a tile of `value`, and with zeros past the end of either axis."""
        form, threads, dtype = self.schedule.form, self.schedule.threads, buffer.type.dtype
        widest = self.gpu.lanes([dtype], math.gcd(along.axis.extent, along.size))
        lanes = fetched_lanes(form, value, (along.axis,), widest)
        is_transposed = lanes == 1 and any(runs_along(form, load, lines.axis) for load in loads_in(value))
        pieces = lines.size * along.size // lanes

        def move(turn: Expr) -> Block:
            piece = affine([(turn, threads), (self.thread, 1)])
            if is_transposed:
                line, offset = floor_mod(piece, lines.size), floor_divide(piece, lines.size)
            else:
                in_line = along.size // lanes
                line, offset = floor_divide(piece, in_line), affine([(floor_mod(piece, in_line), lanes)])
            down, is_line = locate((lines.axis,), add(lines.first, line))
            across, is_element = locate((along.axis,), add(along.first, offset), lanes)
            source, inside = substituted(value, {**self.known, **down, **across}), both(is_line, is_element)
            place = affine([(line, along.size + self.schedule.padding), (offset, 1)])
            statement: Statement
            if self._is_copied(source, lanes):
                first = at_lane(source, 0)
                assert isinstance(first, Load)
                statement = Copy(buffer, place, first, inside)
            else:
                padded = select(inside, cast(source, dtype), const(0, dtype))
                statement = SharedStore(buffer, add(place, variable(LANE, lanes)), padded)
            return guarded(call("less", piece, pieces), statement)

        turns = ceil_divide(pieces, threads)
        if turns <= UNROLLED:
            return tuple(itertools.chain(*(move(const(turn)) for turn in range(turns))))
        together = math.gcd(turns, UNROLLED)
        counter = variable("piece", turns // together)
        moves = (move(affine([(counter, together)], copy)) for copy in range(together))
        return (For(counter, tuple(itertools.chain(*moves))),)

    def _is_copied(self, source: Expr, lanes: int) -> bool:
        if not (self.schedule.is_tensorized and isinstance(source, Load)):
            return False
        type = self.schedule.form.operands[source.operand]
        return lanes * type.itemsize == COPY_BYTES and is_whole_vector(source.indices, type.shape)

    def score(self, running: Running, register: Register, dots: Sequence[Expr], offset: Expr) -> Iterator[Statement]:
        """The score of this turn's key at `offset`, which raises the thread's own maximum."""
        keys = self.keys(self.turn)
        exists = call("less", add(keys.first, offset), keys.axis.extent)
        yield from running.score(register, dots, keys.at(offset))
        hidden = const(-math.inf if self.parts.softmax else 0, register.dtype)
        if (masked := select(exists, register, hidden)) is not register:
            yield Assign(register, masked)
        if self.parts.softmax:
            yield Assign(running.largest, call("maximum", running.largest, register))

    def store(self, running: Running, row: Expr, column: Expr, summed: Expr, lanes: int) -> Block:
        """`row` and `column` count from the block's corner."""
        known, is_column = locate((self.parts.column,), add(self.columns.first, column), lanes)
        scale, store = running.result(known[self.parts.column], summed, lanes)
        return (scale, *guarded(both(self._exists(row), is_column), store))

    def store_statistics(self, running: Running, row: Expr, member: Expr) -> Block:
        is_first = call("less", add(self.columns.first, member), 1)
        return guarded(both(self._exists(row), is_first), *running.statistics()) if self.parts.statistics else ()

    def _exists(self, row: Expr) -> Expr:
        return call("less", add(self.rows.first, row), self.parts.row.extent)
