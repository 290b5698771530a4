"""Counts the elements that devices hold and exchange, for all devices at once and without listing indices."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache, reduce

import numpy as np

from axiscope.errors import AxiscopeError
from axiscope.ir.cut import Cut, ceil_divide
from axiscope.ir.dtensor import DTensor, Shard
from axiscope.ir.types import Array, Shape

MAX_CELLS = 2**26  # devices along a mesh axis × runs of indices that have the same holders

# A mesh axis, its shard, and what an element counts for: 1 where the device "holds" it, 1 where the device is the
# "first" that does, or the number of its "holders".
Factor = tuple[int, Shard, str]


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
    if needed is not None and held.axis == needed.axis:
        return _cut_covers(held.cut, needed.cut, devices)
    return all(part.span(0) == part.span(devices - 1) == (0, part.period) for part in held.cut.parts)


@lru_cache(maxsize=1 << 12)
def _count_along(size: int, mesh_shape: Shape, factors: tuple[Factor, ...]) -> Array:
    """Per device, the sum over one axis's indices of the product of the factors on that axis."""
    rank = len(mesh_shape)
    if not factors or not size:
        return np.full([1] * rank, size)
    rows: dict[int, Array] = {}
    if len(factors) == 1 and factors[0][2] == "holds":
        position, shard, _ = factors[0]
        counts = rows[position] = np.zeros(mesh_shape[position], np.int64)
        for _, length, period, starts, stops in _spans(shard.cut, len(counts)):
            counts += length // period * (stops - starts) + np.clip(length % period, starts, stops) - starts
    else:
        weights, tables = _holders([(shard.cut, mesh_shape[position]) for position, shard, _ in factors])
        for (position, shard, how), table in zip(factors, tables, strict=True):
            if how == "holders":
                weights = weights * table.sum(axis=0)
                continue
            if how == "first" and not shard.cut.is_partition:
                table = table & (table.cumsum(axis=0) == 1)
            rows[position] = rows.get(position, True) & table
        arguments = [item for position in sorted(rows) for item in (rows[position], [position, rank])]
        counts = np.einsum(weights, [rank], *arguments, sorted(rows))
    return counts.reshape([extent if position in rows else 1 for position, extent in enumerate(mesh_shape)])


def _counts(tensor: DTensor, factors: Sequence[Factor]) -> list[Array]:
    return [
        _count_along(size, tensor.mesh.shape, tuple([factor for factor in factors if factor[1].axis == axis]))
        for axis, size in enumerate(tensor.type.shape)
    ]


def _product(counts: Sequence[Array], mesh_rank: int) -> Array:
    return reduce(np.multiply, counts, np.ones([1] * mesh_rank, np.int64))


@lru_cache(maxsize=1 << 12)
def local_sizes(tensor: DTensor) -> list[Array]:
    """For each tensor axis, its size on each device, as an array that broadcasts to the mesh's shape."""
    return _counts(tensor, [(position, shard, "holds") for position, shard in tensor.shards])


def held_bytes(tensor: DTensor) -> Array:
    return _product(local_sizes(tensor), tensor.mesh.rank) * tensor.type.itemsize


@lru_cache(maxsize=1 << 12)
def fullest(tensor: DTensor) -> tuple[int, Shape]:
    """The bytes and the shape of the largest shard."""
    held = held_bytes(tensor)
    sizes = (np.broadcast_to(size, held.shape).flat[held.argmax()] for size in local_sizes(tensor))
    return int(held.max()), tuple(map(int, sizes))


def moved_bytes(before: DTensor, after: DTensor, moving: Sequence[int]) -> int:
    """What the busiest device sends when devices fetch what they lack from neighbours along the `moving` axes."""
    source = [(position, shard, "first" if position in moving else "holds") for position, shard in before.shards]
    target = [(position, shard) for position, shard in after.shards if position in moving]
    wanted, kept = (
        _product(_counts(before, source + [(position, shard, how) for position, shard in target]), before.mesh.rank)
        for how in ("holders", "holds")
    )
    copies = math.prod(before.mesh.shape[position] for position in moving if after.layout[position] is None)
    return int((wanted * copies - kept).max()) * before.type.itemsize
