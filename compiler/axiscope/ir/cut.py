"""Cuts: which indices of a tensor axis each coordinate of a mesh axis holds.

Index `i` belongs to coordinate `(i % period) // block`. On two devices:

    size  period  block   device 0      device 1
    7     7       4       0:4           4:7          torch.chunk
    12    12      8       0:8           8:12         three whole heads of 4
    12    4       2       0:2 4:6 8:10  2:4 6:8 …    a piece of each of three fused parts

Unequal fused parts are a row of such `Part`s. A block may be a fraction of a `unit`, and every coordinate
that touches a unit then holds all of it: that is how more devices than KV heads share the heads.
A part that starts inside a block has a `shift`. With a `halo`, neighbours both hold the indices at their border.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from axiscope.errors import AxiscopeError

Ranges = tuple[tuple[int, int], ...]
MAX_PARTS = 256
MAX_RANGES = 2**20


def ceil_divide(dividend: int | Fraction, divisor: int | Fraction) -> int:
    return -(-dividend // divisor)


class Part(NamedTuple):
    size: int
    period: int
    block: int | Fraction  # 0 where no device needs the part
    unit: int = 1
    shift: int = 0  # how far each block begins before its place
    halo: int = 0  # how far each reaches into the next

    def span(self, coordinate: int) -> tuple[int, int]:
        """What a coordinate holds of each period."""
        if self.shift or self.halo:
            low = coordinate * int(self.block) - self.shift
            start, stop = max(low, 0), min(low + int(self.block) + self.halo, self.period)
            return (start, stop) if start < stop else (0, 0)
        start = coordinate * self.block // self.unit * self.unit
        stop = ceil_divide((coordinate + 1) * self.block, self.unit) * self.unit
        return (start, min(stop, self.period)) if coordinate * self.block < self.period else (0, 0)

    def simplified(self) -> "Part":
        if self.block == 0:
            return nobody(self.size)
        period = min(self.period, self.size)
        if self.shift or self.halo:
            return self._replace(period=period)
        if self.block % self.unit == 0:
            return Part(self.size, period, min(int(self.block), period))
        return self._replace(period=period)


def nobody(size: int) -> Part:
    return Part(size, 1, 0)


def everybody(size: int, devices: int) -> Part:
    return Part(size, size, Fraction(size, devices), size)


def chunk(size: int, devices: int, unit: int = 1) -> Part:
    """torch.chunk's cut of `size`, in whole units."""
    return Part(size, size, ceil_divide(size, devices * unit) * unit)


@dataclass(frozen=True)
class Cut:
    """The parts of an axis, in order. A method gives None where its answer is not a cut."""

    parts: tuple[Part, ...]

    @staticmethod
    def of(parts: Iterable[Part]) -> "Cut":
        merged: list[Part] = []
        for part in (part.simplified() for part in parts if part.size > 0):
            if merged and merged[-1][1:] == part[1:] and merged[-1].size % part.period == 0:
                part = part._replace(size=merged.pop().size + part.size)
            merged.append(part)
        return Cut(tuple(merged))

    @cached_property
    def _hash(self) -> int:
        return hash(self.parts)

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @cached_property
    def is_partition(self) -> bool:
        """Whether every index has exactly one holder."""
        return all(part.block > 0 and part.block % part.unit == 0 and not part.halo for part in self.parts)

    @cached_property
    def is_contiguous(self) -> bool:
        """Whether the coordinates hold one block each, in their order and of one size but for the last."""
        return self.is_partition and [(part.period, part.shift) for part in self.parts] == [(self.size, 0)]

    def is_complete(self, devices: int) -> bool:
        """Whether this many coordinates hold every index that anybody needs."""
        held = (part for part in self.parts if part.block)
        return all(
            ceil_divide(part.block * devices, part.unit) * part.unit - part.shift + part.halo >= part.period
            and part.shift >= 0
            for part in held
        )

    def located(self) -> Iterator[tuple[int, Part]]:
        """Each part with the index at which it starts."""
        return zip(itertools.accumulate((part.size for part in self.parts), initial=0), self.parts, strict=False)

    def ranges(self, coordinate: int) -> Ranges:
        found: list[tuple[int, int]] = []
        for offset, part in self.located():
            low, high = part.span(coordinate)
            if low < high and part.size > MAX_RANGES * part.period:
                raise AxiscopeError(f"A device holds more than {MAX_RANGES:,} pieces of one axis: too many to list.")
            for base in range(offset, offset + part.size - low, part.period) if low < high else ():
                start, stop = base + low, min(base + high, offset + part.size)
                found.append((found.pop()[0] if found and found[-1][1] == start else start, stop))
        return tuple(found)

    def nests_with(self, other: "Cut") -> bool:
        """Whether one cut divides the blocks of the other, so that two mesh axes can share the tensor axis."""
        return any(
            max((part.period for part in inner.parts), default=0)
            <= max((part.block for part in outer.parts), default=0)
            for inner, outer in ((self, other), (other, self))
        )

    def scaled(self, factor: int) -> "Cut":
        """The cut after each index has become `factor` neighbouring ones."""
        return Cut.of(Part(*(field * factor for field in part)) for part in self.parts)  # type: ignore[arg-type]

    def divided(self, divisor: int) -> "Cut | None":
        """The cut of `index // divisor`: a coordinate holds each quotient of which it held any index."""
        parts = []
        for offset, part in self.located():
            wraps = part.block > 0 and part.period < part.size
            unit = 1 if divisor % part.unit == 0 else Fraction(part.unit, divisor)
            is_lost = part.period == divisor and part.unit == 1  # it only ever cut the remainder
            if (
                part.shift
                or part.halo
                or offset % divisor
                or unit % 1
                or (wraps and (part.period % divisor or is_lost))
            ):
                return None
            size, period = ceil_divide(part.size, divisor), ceil_divide(part.period, divisor)
            parts.append(Part(size, period, Fraction(part.block) / divisor, int(unit)))
        return Cut.of(parts)

    def folded(self, modulus: int) -> "Cut | None":
        """The cut of `index % modulus`."""
        first = self.window(0, modulus)
        return first if first and first.repeated(self.size) == self else None

    def repeated(self, size: int) -> "Cut | None":
        """This cut again and again along an axis of `size`."""
        if len(self.parts) == 1 and self.size % self.parts[0].period == 0:
            return Cut.of([self.parts[0]._replace(size=size)])
        count = ceil_divide(size, self.size)
        return Cut.of(self.parts * count).window(0, size) if count * len(self.parts) <= MAX_PARTS else None

    def window(self, start: int, stop: int) -> "Cut | None":
        """The cut of `range(start, stop)`, which nobody holds where it lies outside the axis."""
        parts = [nobody(min(stop, 0) - start)]
        for offset, part in self.located():
            low, high = max(start, offset), min(stop, offset + part.size)
            if low < high:
                skipped = (low - offset) % part.period
                if skipped and (skipped + high - low > part.period or part.unit > 1 or part.block % 1):
                    return None
                parts.append(part._replace(size=high - low, shift=part.shift + skipped))
        return Cut.of([*parts, nobody(stop - max(start, self.size))])


def intersect(left: Ranges, right: Ranges) -> Ranges:
    found = []
    i = j = 0
    while i < len(left) and j < len(right):
        start, stop = max(left[i][0], right[j][0]), min(left[i][1], right[j][1])
        if start < stop:
            found.append((start, stop))
        i, j = (i + 1, j) if left[i][1] < right[j][1] else (i, j + 1)
    return tuple(found)


def length(ranges: Ranges) -> int:
    return sum(stop - start for start, stop in ranges)
