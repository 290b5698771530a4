"""The schedules of attention on a CPU."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from axiscope.ir.cut import ceil_divide
from axiscope.kernels.attention import Parts, parts_of
from axiscope.kernels.schedule import MAX_LANES, Schedule, require

# A task keeps its results on the stack, and under `online` its queries too.
MAX_HEAD = 512
MAX_COLUMNS = 8192
MAX_KEYS = 1024
MAX_TILE = 16
MAX_ROWS = 8


def is_narrow(parts: Parts) -> bool:
    return max(parts.column.extent, parts.depth) <= MAX_HEAD


@dataclass(frozen=True)
class OnlineSchedule(Schedule):
    """Its trace is one step."""

    STEPS = ("online", "online_rows")

    queries: int = 0  # of a task
    keys: int = 0  # of a block
    vectors: int = 0  # in registers, for all the queries or else for each
    lanes: int = 0  # of a vector along a head, or 0 if the lanes are the queries

    def online(self, queries: int, keys: int, tile: int) -> Self:
        """A task takes `queries` as the lanes of a vector, and `keys` at a time. `tile` vectors are in registers."""
        self._check(queries, keys, tile)
        require(is_narrow(self.parts), f"a head of over {MAX_HEAD} needs `online_rows`")
        return self._after(("online", queries, keys, tile), queries=queries, keys=keys, vectors=tile)

    def online_rows(self, queries: int, keys: int, tile: int, lanes: int) -> Self:
        """Vectors of `lanes` run along a head, and each of a task's `queries` has `tile` of them in registers."""
        self._check(lanes, keys, tile)
        require(1 <= queries <= MAX_ROWS, f"a task has 1 to {MAX_ROWS} queries")
        step = "online_rows", queries, keys, tile, lanes
        return self._after(step, queries=queries, keys=keys, vectors=tile, lanes=lanes)

    def _check(self, lanes: int, keys: int, tile: int) -> None:
        require(parts_of(self.form) and not self.trace, "it is the one step of an attention kernel")
        require(1 <= lanes <= MAX_LANES, f"a vector has 1 to {MAX_LANES} lanes")
        require(1 <= keys <= MAX_KEYS, f"a block has 1 to {MAX_KEYS} keys")
        require(1 <= tile <= MAX_TILE, f"a tile has 1 to {MAX_TILE} vectors")

    @cached_property
    def parts(self) -> Parts:
        found = parts_of(self.form)
        assert found is not None
        return found

    @cached_property
    def grid(self) -> tuple[int, ...]:
        """The tasks: along the batch, the columns and the rows."""
        parts = self.parts
        tiles = ceil_divide(parts.column.extent, MAX_COLUMNS), ceil_divide(parts.row.extent, self.queries)
        return (*(axis.extent for axis in parts.batch), *tiles)

    @cached_property
    def tasks(self) -> int:
        return math.prod(self.grid)
