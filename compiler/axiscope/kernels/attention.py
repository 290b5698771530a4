"""Which attention forms get an online kernel, and its schedule on a CPU."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from axiscope.ir.cut import ceil_divide
from axiscope.ir.form import Form
from axiscope.kernels.schedule import MAX_LANES, Schedule, require
from axiscope.ops.attention import Attention, attention_of

MAX_HEAD = 512  # a task keeps its queries and its results on the stack
MAX_KEYS = 1024
MAX_TILE = 16


def recognise(form: Form) -> Attention | None:
    found = attention_of(form)
    return found if found and max(found.column.extent - 1, found.depth.extent) <= MAX_HEAD else None


def useful_flops(form: Form) -> int:
    """The form of attention spells each score many times, and its kernel computes each once."""
    if found := attention_of(form):
        scores = form.result.size // found.column.extent * found.key.extent
        return 2 * scores * (found.dot.loops[0].extent + found.column.extent)
    return form.flops


@dataclass(frozen=True)
class OnlineSchedule(Schedule):
    """Its trace is the one step `online`."""

    STEPS = ("online",)

    sizes: tuple[int, int, int] = (0, 0, 0)

    def online(self, queries: int, keys: int, tile: int) -> Self:
        """A task takes `queries` as the lanes of a vector, and `keys` at a time. `tile` vectors are in registers."""
        require(recognise(self.form) and not self.trace, "`online` is the one step of an attention kernel")
        require(1 <= queries <= MAX_LANES, f"a vector has 1 to {MAX_LANES} lanes")
        require(1 <= keys <= MAX_KEYS, f"a block has 1 to {MAX_KEYS} keys")
        require(1 <= tile <= MAX_TILE, f"a tile has 1 to {MAX_TILE} vectors")
        return self._after(("online", queries, keys, tile), sizes=(queries, keys, tile))

    @cached_property
    def tasks(self) -> int:
        found = recognise(self.form)
        assert found is not None
        return math.prod(axis.extent for axis in found.batch) * ceil_divide(found.row.extent, self.sizes[0])
