"""Counts the elements that devices hold and exchange, for all devices at once and without listing indices."""

from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache

import numpy as np

from axiscope.errors import AxiscopeError
from axiscope.ir.cut import Cut, ceil_divide
from axiscope.ir.dtensor import DTensor, Shard
from axiscope.ir.types import Array

MAX_CELLS = 2**26  # devices along a mesh axis × runs of indices that have the same holders


def _spans(cut: Cut, devices: int) -> list[tuple[int, int, int, Array, Array]]:
    """Each part's start, size and period, and where in a period every coordinate starts and stops."""
    found = []
    for offset, part in cut.located():
        block = Fraction(part.block)
        marks = np.arange(devices + 1) * block.numerator
        step = block.denominator * part.unit
        stops = np.minimum(-(-marks[1:] // step) * part.unit, part.period)
        starts = np.where(marks[:-1] < part.period * block.denominator, marks[:-1] // step * part.unit, stops)
        found.append((offset, part.size, part.period, starts, stops))
    return found


def _holders(cuts: Sequence[tuple[Cut, int]]) -> tuple[Array, list[Array]]:
    """Divide an axis into runs with the same holders. Gives their lengths, and `[coordinate, run]` for each cut."""
    spans = [_spans(cut, devices) for cut, devices in cuts]
    borders = [np.array([0, cuts[0][0].size])]
    for offset, size, period, starts, stops in (span for parts in spans for span in parts):
        marks = np.unique([0, *starts, *stops])
        if len(marks) > 1 and ceil_divide(size, period) * len(marks) * len(starts) > MAX_CELLS:
            raise AxiscopeError(f"An axis of {cuts[0][0].size:,} would be cut into too many pieces to count them.")
        bases = np.arange(0, size, period if len(marks) > 1 else size)
        borders.append(offset + np.minimum(np.add.outer(bases, marks).ravel(), size))
    runs = np.unique(np.concatenate(borders))
    tables = []
    for parts, (_, devices) in zip(spans, cuts, strict=True):
        table = np.zeros((devices, len(runs) - 1), bool)
        for offset, size, period, starts, stops in parts:
            first, last = np.searchsorted(runs, [offset, offset + size])
            phase = (runs[first:last] - offset) % period
            table[:, first:last] = (starts[:, None] <= phase) & (phase < stops[:, None])
        tables.append(table)
    return np.diff(runs), tables


@lru_cache(maxsize=1 << 12)
def _cut_covers(held: Cut, needed: Cut, devices: int) -> bool:
    _, (have, want) = _holders([(held, devices), (needed, devices)])
    return not (want & ~have).any()


def covers(held: Shard | None, needed: Shard | None, devices: int) -> bool:
    """Whether every coordinate of a mesh axis already holds what it needs."""
    if held is None or held == needed:
        return True
    return needed is not None and held.axis == needed.axis and _cut_covers(held.cut, needed.cut, devices)


def _count(tensor: DTensor, factors: Sequence[tuple[int, Shard, str]]) -> Array:
    """Per device, the sum over elements of a product with one factor for each `(mesh axis, shard, how)`.

    "holds" is 1 where the device holds the element, "first" where it is also the first that does,
    and "holders" is how many coordinates do.
    """
    shape = tensor.mesh.shape
    total = np.ones([1] * len(shape), np.int64)
    for axis, size in enumerate(tensor.type.shape):
        here = [factor for factor in factors if factor[1].axis == axis]
        if not here or not size:
            total = total * size
            continue
        weights, tables = _holders([(shard.cut, shape[position]) for position, shard, _ in here])
        rows: dict[int, Array] = {}
        for (position, shard, how), table in zip(here, tables, strict=True):
            if how == "holders":
                weights = weights * table.sum(axis=0)
                continue
            if how == "first" and not shard.cut.is_partition:
                table = table & (table.cumsum(axis=0) == 1)
            rows[position] = rows.get(position, True) & table
        arguments = [item for position in sorted(rows) for item in (rows[position], [position, len(shape)])]
        counts = np.einsum(weights, [len(shape)], *arguments, sorted(rows))
        total = total * counts.reshape([extent if position in rows else 1 for position, extent in enumerate(shape)])
    return total


@lru_cache(maxsize=1 << 12)
def held_bytes(tensor: DTensor) -> Array:
    """The bytes on each device, as an array that broadcasts to the mesh's shape."""
    return _count(tensor, [(position, shard, "holds") for position, shard in tensor.shards]) * tensor.type.itemsize


@lru_cache(maxsize=1 << 12)
def fullest(tensor: DTensor) -> tuple[int, tuple[int, ...]]:
    """The bytes and the shape of the largest shard."""
    held = held_bytes(tensor)
    coordinates = tuple(map(int, np.unravel_index(held.argmax(), held.shape)))
    return int(held.max()), tensor.local_type(coordinates).shape


def moved_bytes(before: DTensor, after: DTensor, moving: Sequence[int]) -> int:
    """What the busiest device sends when devices fetch what they lack from neighbours along the `moving` axes."""
    source = [(position, shard, "first" if position in moving else "holds") for position, shard in before.shards]
    target = [(position, shard) for position, shard in after.shards if position in moving]
    wanted = _count(before, source + [(position, shard, "holders") for position, shard in target])
    for position in moving:
        wanted = wanted * (before.mesh.shape[position] if after.layout[position] is None else 1)
    kept = _count(before, source + [(position, shard, "holds") for position, shard in target])
    return int((wanted - kept).max()) * before.type.itemsize
