"""The schedule of attention on a GPU, and the resources that it needs."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from axiscope.ir.arithmetic import const
from axiscope.ir.cut import ceil_divide
from axiscope.ir.expression import Apply, Const, Expr
from axiscope.ir.types import DTYPES, TensorType
from axiscope.kernels.attention import Parts, numbered, parts_of
from axiscope.kernels.gpu_schedule import FRAGMENT, GpuSchedule, stored_half
from axiscope.kernels.loop_ir import Shared
from axiscope.kernels.online.partials import in_parts
from axiscope.kernels.schedule import require
from axiscope.ops.attention import attention_of

TEAM = 16  # threads that share rows, without tensor cores
MAX_KEYS = 256
MAX_OWN = 8
PART_UNIT = 64  # of keys, so that the usual blocks divide a part
_DEPTH = 64  # that is in shared memory at once, without tensor cores
_COLUMNS = 128  # of a block, without tensor cores
_TOTALS = 16 * 256  # that a warp keeps in registers
_OTHER_REGISTERS = 48


class Scaled(NamedTuple):
    half: Expr
    factor: float


def _scaled(value: Expr) -> Scaled | None:
    """`value` as a 16-bit float times a constant, which can be applied after the sum."""
    if half := stored_half(value):
        return Scaled(half, 1.0)
    match value:
        case Apply(function="cast", dtype="float32", arguments=(inner,)):
            return _scaled(inner)
        case Apply(function="multiply", arguments=(inner, Const(value=factor)) | (Const(value=factor), inner)):
            found = _scaled(inner)
            return found and found._replace(factor=found.factor * factor)
    return None


def _rounded_up(size: int, unit: int) -> int:
    return ceil_divide(size, unit) * unit


@dataclass(frozen=True)
class GpuOnlineSchedule(GpuSchedule):
    """Its trace is `online`, perhaps with `partial` before it and `tensorize` after it."""

    STEPS = ("partial", "online", "tensorize")

    rows: int = 0
    keys: int = 0
    own: int = 0
    halves: tuple[Scaled, ...] = ()  # each product's query and key, and then the value, for tensor cores

    def partial(self, parts: int) -> Self:
        """Take the keys in up to this many parts, for a second kernel to combine."""
        found = attention_of(self.form)
        require(found and parts_of(self.form) and not self.trace, "`partial` comes first, in an attention kernel")
        assert found is not None
        require(found.score.dtype == self.attention.dtype, "the scores must not be 16-bit floats")
        require(parts > 1 and found.key.extent > PART_UNIT, f"it needs two parts, and over {PART_UNIT} keys")
        form, finish = in_parts(self.form, found, self.attention.column.extent, parts, PART_UNIT)
        return self._after(("partial", parts), form=form, finish=finish)

    def online(self, queries: int, keys: int, own: int) -> Self:
        """A block takes `queries`, and `keys` at a time. A team of threads or a warp has `own` of those queries."""
        require(parts_of(self.form) and not self.rows, "`online` comes once, in an attention kernel")
        require(own >= 1 and queries >= 1 and queries % own == 0, "`own` must divide the queries")
        require(0 < keys <= MAX_KEYS and keys % TEAM == 0, f"the keys are a multiple of {TEAM}, up to {MAX_KEYS}")
        return self._after(("online", queries, keys, own), rows=queries, keys=keys, own=own)

    def tensorize(self) -> Self:
        require(self.gpu.has_tensor_cores, "this GPU has no tensor cores")
        require(self.rows and not self.halves, "`tensorize` comes once, after `online`")
        require(self.own % FRAGMENT == 0, f"a warp takes a multiple of {FRAGMENT} queries")
        parts = self.attention
        pairs = [(_scaled(product.query), _scaled(product.keyed)) for product in parts.products]
        halves = [
            each
            for query, key in pairs
            if query and key and query.half.dtype == key.half.dtype
            for each in (query, key)
        ]
        require(len(halves) == 2 * len(pairs), "tensor cores take 16-bit floats")
        value = _scaled(const(0, halves[0].half.dtype) if parts.value is const(0, parts.dtype) else parts.value)
        require(value, "tensor cores take 16-bit floats")
        return self._after(("tensorize",), halves=(*halves, value))

    @cached_property
    def attention(self) -> Parts:
        found = parts_of(self.form)
        assert found is not None
        return found

    @cached_property
    def is_tensorized(self) -> bool:
        return bool(self.halves)

    @cached_property
    def depth(self) -> int:
        """How much of a query and a key is in shared memory at once."""
        extent = self.attention.depth
        if self.halves:
            return _rounded_up(extent, FRAGMENT)
        return _rounded_up(ceil_divide(extent, ceil_divide(extent, _DEPTH)), 8)

    @cached_property
    def lanes(self) -> int:
        """Neighbouring columns of one thread, without tensor cores."""
        extent = self.attention.column.extent
        return self.gpu.lanes([self.attention.dtype], math.gcd(extent, ceil_divide(extent, TEAM)))

    @cached_property
    def columns(self) -> int:
        """Of a block. Wider values take several blocks, which each compute the scores."""
        extent = self.attention.column.extent
        most, unit = (max(_TOTALS // self.own, FRAGMENT), FRAGMENT) if self.halves else (_COLUMNS, TEAM * self.lanes)
        return _rounded_up(ceil_divide(extent, ceil_divide(extent, most)), unit)

    @cached_property
    def padding(self) -> int:
        """16 bytes after each line in shared memory put eight lines in different banks."""
        return 8 if self.halves else 4

    @cached_property
    def buffers(self) -> dict[str, Shared]:
        parts, deep, wide = self.attention, self.depth + self.padding, self.columns + self.padding
        sizes: dict[str, int] = {}
        for number in range(len(parts.products)):
            sizes[numbered("queries", number)] = self.rows * deep
            sizes |= {numbered("keys", number): self.keys * deep} if self.halves else {}
        if self.halves:
            sizes["values"] = self.keys * wide
        else:
            sizes |= {"keys_or_values": self.keys * max(deep, wide), "shares": self.rows * (self.keys + self.padding)}
            sizes |= {"maxima": self.rows * TEAM} if parts.softmax else {}
        dtypes = [each.half.dtype for each in self.halves] or [parts.dtype] * len(sizes)
        return {
            name: Shared(name, TensorType((size,), dtype))
            for (name, size), dtype in zip(sizes.items(), dtypes, strict=True)
        }

    @cached_property
    def grid(self) -> tuple[int, ...]:
        """The blocks: along the batch, the rows and the columns."""
        parts = self.attention
        tiles = ceil_divide(parts.row.extent, self.rows), ceil_divide(parts.column.extent, self.columns)
        return (*(axis.extent for axis in parts.batch), *tiles)

    @cached_property
    def tasks(self) -> int:
        return math.prod(self.grid)

    @cached_property
    def threads(self) -> int:
        return self.rows // self.own * (self.gpu.warp if self.halves else TEAM)

    @cached_property
    def shared_bytes(self) -> int:
        return sum(buffer.type.bytes for buffer in self.buffers.values())

    @cached_property
    def registers(self) -> int:
        cells = self.rows * (self.keys * len(self.attention.products) + self.columns) // self.threads
        statistics = 4 * (self.own // 8 if self.halves else self.own)
        return (cells + statistics) * DTYPES[self.attention.dtype].itemsize // 4 + _OTHER_REGISTERS

    def verified(self) -> Self:
        require(self.own, "it needs the step `online`")
        require(self.threads % self.gpu.warp == 0, "a block has whole warps")
        require(self.halves or self.own <= MAX_OWN, f"a team has at most {MAX_OWN} queries")
        return super().verified()
