"""What both lowerings of attention for a CPU share: the loops over tasks and over blocks of keys."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

from axiscope.ir.arithmetic import affine, call, const, multiply, select, subtract, unflatten, variable
from axiscope.ir.cut import ceil_divide
from axiscope.ir.expression import Expr
from axiscope.kernels.loop_ir import Assign, Block, For, LoopNest, Register, Tiles
from axiscope.kernels.online.cpu_schedule import MAX_COLUMNS, OnlineSchedule
from axiscope.kernels.online.skipping import Span, visible_blocks


def in_tiles(name: str, extent: int, most: int, body: Callable[[Sequence[Expr]], Block]) -> Block:
    """Loops over `range(extent)` in tiles that differ by one at most, since a short tile would wait on itself."""
    count = ceil_divide(extent, most)
    size, longer = divmod(extent, max(count, 1))
    parts = ((variable(name, longer), 0, size + 1), (variable(name, count - longer), longer * (size + 1), size))
    return tuple(
        For(counter, body([affine([(counter, width)], first + offset) for offset in range(width)]))
        for counter, first, width in parts
        if counter.extent
    )


def raised(largest: Register, score: Expr) -> Assign:
    """In one instruction. A NaN is passed over here, and spoils the sum instead."""
    return Assign(largest, select(call("less", largest, score), score, largest))


class Task(ABC):
    """`known` has the batch."""

    def __init__(self, schedule: OnlineSchedule, known: Mapping[Expr, Expr], rows: Span, columns: Span) -> None:
        self.schedule, self.parts, self.known, self.rows, self.columns = schedule, schedule.parts, known, rows, columns
        self.dtype, self.keys = self.parts.dtype, min(schedule.keys, self.parts.key.extent)

    @classmethod
    def lower(cls, schedule: OnlineSchedule) -> LoopNest:
        form, parts, task = schedule.form, schedule.parts, variable("task", schedule.tasks)
        *batch, part, index = unflatten(task, schedule.grid)
        queries, width = min(schedule.queries, parts.row.extent), min(parts.column.extent, MAX_COLUMNS)
        # The last task of a very wide row overlaps the one before it, and writes the same numbers there.
        start = const(0) if part is const(0) else call("minimum", multiply(part, width), parts.column.extent - width)
        full, rest = divmod(parts.row.extent, queries)
        tile, known = variable("queries", full), dict[Expr, Expr](zip(parts.batch, batch, strict=True))

        def body(first: Expr, count: int) -> Block:
            return cls(schedule, known, Span(parts.row, first, count), Span(parts.column, start, width)).run()

        last = body(const(full * queries), rest) if rest else ()
        tiles = Tiles(tile, index, body(multiply(tile, queries), queries), last)
        return LoopNest(form.operands, form.result, (For(task, (tiles,), is_parallel=True),), task.extent)

    def sweep(self) -> Block:
        full, rest = divmod(self.parts.key.extent, self.keys)
        search, between = visible_blocks(self.parts, self.known, self.rows, self.keys)
        loops = []
        for counter, first, size in ((variable("keys", full), 0, self.keys), (variable("last", 1), full, rest)):
            if size:
                body = self.block(affine([(counter, self.keys)], first * self.keys), size)
                own = between and (
                    call("maximum", subtract(between[0], first), 0),
                    call("minimum", subtract(between[1], first), counter.extent),
                )
                loops.append(For(counter, body, between=own))
        return (*search, *loops)

    @abstractmethod
    def run(self) -> Block: ...

    @abstractmethod
    def block(self, first: Expr, count: int) -> Block:
        """Take in `count` keys."""
