"""Finds at run time the first and the last block of keys that a task's queries may see.

Interval arithmetic bounds each margin of the mask over the task's rows and a block's keys. For a causal mask on a
device whose queries start at `offset`:

    margin       offset + row - key
    at most      offset + last row - first key         the block is skipped if this is negative

A position that comes from a table may be anything, so all its entries for those rows or keys are read.
"""

from collections.abc import Mapping
from typing import NamedTuple

from axiscope.ir.arithmetic import (
    add,
    affine,
    bounds,
    call,
    cast,
    const,
    floor_divide,
    floor_mod,
    identity_of,
    is_within,
    select,
    variable,
)
from axiscope.ir.conditions import both
from axiscope.ir.cut import ceil_divide
from axiscope.ir.expression import INDEX, Affine, Apply, Const, Expr, Var
from axiscope.ir.types import integer_range
from axiscope.kernels.attention import Parts
from axiscope.kernels.loop_ir import Assign, Block, Combine, For, Register, Statement, substituted

# Some Vulkan drivers have no 64-bit integers.
FIRST, END = Register("int32", "first_block", 1), Register("int32", "end_block", 1)


def clamped(index: Expr, size: int) -> Expr:
    """An index that is not negative, or the last in `range(size)` if it is beyond."""
    return index if is_within(index, size) else call("minimum", index, size - 1)


class Span(NamedTuple):
    """`size` indices of `axis`, of which all but the first may lie past its end."""

    axis: Var
    first: Expr
    size: int

    def at(self, offset: Expr | int) -> Expr:
        return clamped(add(self.first, offset), self.axis.extent)


class Visible(NamedTuple):
    search: Block
    between: tuple[Expr, Expr] | None  # as `For` takes it


def visible_blocks(
    parts: Parts, known: Mapping[Expr, Expr], rows: Span, keys: int, warp: int = 1, thread: Expr | None = None
) -> Visible:
    """`known` has the batch. The threads of a warp share the search."""
    if not parts.margins:
        return Visible((), None)
    count = ceil_divide(parts.key.extent, keys)
    turn = variable("search", ceil_divide(count, warp))
    block = clamped(affine([(turn, warp), (floor_mod(thread or const(0), warp), 1)]), count)
    intervals = _Intervals(rows, Span(parts.key, affine([(block, keys)]), keys))
    is_seen = both(*(call("less_equal", 0, intervals.of(substituted(room, known))[1]) for room in parts.margins))
    number = cast(block, "int32")
    widen = (
        Assign(FIRST, select(is_seen, call("minimum", FIRST, number), FIRST)),
        Assign(END, select(is_seen, add(number, 1), END)),
    )
    search = (
        *intervals.reads[parts.row],
        Assign(FIRST, const(count, "int32")),
        Assign(END, const(0, "int32")),
        For(turn, (*intervals.reads[parts.key], *widen)),
        *((Combine(FIRST, "minimum", warp - 1), Combine(END, "maximum", warp - 1)) if warp > 1 else ()),
    )
    return Visible(search, (FIRST, END))


class _Intervals:
    def __init__(self, *spans: Span) -> None:
        self.spans = {span.axis: span for span in spans}
        self.reads: dict[Var, list[Statement]] = {axis: [] for axis in self.spans}  # what must run first
        self.found: dict[Expr, tuple[Expr, Expr]] = {}

    def of(self, index: Expr) -> tuple[Expr, Expr]:
        """No more than its least value, and no less than its greatest."""
        if index not in self.found:
            self.found[index] = self._bound(index)
        return self.found[index]

    def _bound(self, index: Expr) -> tuple[Expr, Expr]:
        moving = [span for axis, span in self.spans.items() if axis in index.variables]
        match index:
            case _ if not moving:
                return index, index
            case Var():
                return moving[0].first, moving[0].at(moving[0].size - 1)
            case Affine() if bounds(index) != integer_range(INDEX):  # or else it may wrap around
                ends = [(self.of(atom)[:: 1 if factor > 0 else -1], factor) for atom, factor in index.terms]
                low, high = (affine(((pair[end], factor) for pair, factor in ends), index.offset) for end in (0, 1))
                return low, high
            case Apply(function="floor_divide", arguments=(inner, Const(value=divisor))) if divisor > 0:
                low, high = self.of(inner)
                return floor_divide(low, divisor), floor_divide(high, divisor)
            case Apply(function="floor_mod", arguments=(inner, Const(value=divisor))) if divisor > 0:
                low, high = self.of(inner)
                wraps = call("less", floor_divide(low, divisor), floor_divide(high, divisor))
                least, most = const(0), const(divisor - 1)
                return select(wraps, least, floor_mod(low, divisor)), select(wraps, most, floor_mod(high, divisor))
            case Apply(function="minimum" | "maximum", arguments=(left, right)):
                low, high = (call(index.function, *pair) for pair in zip(self.of(left), self.of(right), strict=True))
                return low, high
        return self._read(index, moving[0]) if len(moving) == 1 else (const(bounds(index)[0]), const(bounds(index)[1]))

    def _read(self, index: Expr, span: Span) -> tuple[Expr, Expr]:
        offset = variable("entry", span.size)
        value = substituted(index, {span.axis: span.at(offset)})
        ends = {name: Register(INDEX, f"{name}{len(self.found)}", 1) for name in ("minimum", "maximum")}
        self.reads[span.axis] += [
            *(Assign(end, identity_of(name, INDEX)) for name, end in ends.items()),
            For(offset, tuple(Assign(end, call(name, end, value)) for name, end in ends.items())),
        ]
        return ends["minimum"], ends["maximum"]
