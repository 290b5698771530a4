"""Counts the elements that devices hold and exchange, for all devices at once and without listing indices."""

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache, reduce

import numpy as np

from axiscope.errors import AxiscopeError
from axiscope.ir.cut import Cut, Ranges, ceil_divide
from axiscope.ir.dtensor import DTensor, Shard, held_ranges
from axiscope.ir.types import Array, Shape

MAX_RUNS = 2**24  # of indices along one axis that have the same holders

# A mesh axis, its shard, and what an element counts for: 1 where the device "holds" it, 1 where the device is the
# "first" that does, or the number of its "holders".
Factor = tuple[int, Shard, str]


def distinct(values: Array) -> Array:
    """In order. Unless it is asked for counts, NumPy first imports its masked arrays, which planning would notice."""
    return np.asarray(np.unique(values, return_counts=True)[0])


def _spans(cut: Cut, devices: int) -> list[tuple[int, int, int, Array, Array]]:
    """Each part's start, size and period, and where in a period every coordinate starts and stops."""
    found = []
    for offset, part in cut.located():
        block = Fraction(part.block)
        marks = np.arange(devices + 1) * block.numerator
        step = block.denominator * part.unit
        stops = np.minimum(-(-marks[1:] // step) * part.unit, part.period)
        starts = np.where(marks[:-1] < part.period * block.denominator, marks[:-1] // step * part.unit, stops)
        if part.shift or part.halo:
            starts, stops = (np.clip(ends - part.shift, 0, part.period) for ends in (marks[:-1], marks[1:] + part.halo))
        found.append((offset, part.size, part.period, starts, stops))
    return found


def runs_of(size: int, cuts: Sequence[tuple[Cut, int]]) -> Array:
    """The borders that divide an axis into runs with the same holders. Each cut comes with its number of devices."""
    borders = [np.array([0, size])]
    for offset, length, period, starts, stops in (span for cut, devices in cuts for span in _spans(cut, devices)):
        marks = distinct(np.concatenate([[0], starts, stops]))
        if len(marks) > 1 and ceil_divide(length, period) * len(marks) > MAX_RUNS:
            raise AxiscopeError(f"An axis of {size:,} would be cut into too many pieces to count them.")
        bases = np.arange(0, length, period if len(marks) > 1 else length)
        borders.append(offset + np.minimum(np.add.outer(bases, marks).ravel(), length))
    return distinct(np.concatenate(borders))


def _holders(cut: Cut, devices: int, runs: Array) -> tuple[Array, Array]:
    """The holders of a run are neighbours. Gives each run's first coordinate, and the one after its last."""
    low, high = np.zeros((2, len(runs) - 1), np.int64)
    for offset, size, period, starts, stops in _spans(cut, devices):
        first, last = np.searchsorted(runs, [offset, offset + size])
        phase = (runs[first:last] - offset) % period
        low[first:last], high[first:last] = (
            np.searchsorted(stops, phase, "right"),
            np.searchsorted(starts, phase, "right"),
        )
    return low, np.maximum(low, high)


def totals_over(runs: Array, weights: Array, mesh_shape: Shape, factors: Sequence[Factor]) -> Array:
    """Per device, the sum of `weights[run]` times the factors. Any further axes of `weights` follow the mesh's."""
    spans: dict[int, tuple[Array, Array]] = {}
    for position, shard, how in factors:
        low, high = _holders(shard.cut, mesh_shape[position], runs)
        if how == "holders":
            weights = weights * (high - low)
            continue
        high = np.minimum(high, low + 1) if how == "first" else high
        other_low, other_high = spans.get(position, (low, high))
        low = np.maximum(low, other_low)
        spans[position] = low, np.maximum(low, np.minimum(high, other_high))
    # A run counts for a box of devices. Marking the box's corners and summing along each axis fills it.
    positions = sorted(spans)
    marks = np.zeros((*(mesh_shape[position] + 1 for position in positions), *weights.shape[1:]), weights.dtype)
    for corner in itertools.product((0, 1), repeat=len(positions)) if positions else ():
        at = tuple(spans[position][end] for position, end in zip(positions, corner, strict=True))
        np.add.at(marks, at, -weights if sum(corner) % 2 else weights)
    for axis in range(len(positions)):
        marks = np.delete(marks.cumsum(axis), -1, axis)
    shape = [extent if position in spans else 1 for position, extent in enumerate(mesh_shape)]
    return np.reshape(marks if positions else weights.sum(axis=0), (*shape, *weights.shape[1:]))


@lru_cache(maxsize=1 << 12)
def _cut_covers(held: Cut, needed: Cut, devices: int) -> bool:
    runs = runs_of(held.size, [(held, devices), (needed, devices)])
    (have_low, have_high), (want_low, want_high) = (_holders(cut, devices, runs) for cut in (held, needed))
    return bool(((want_low == want_high) | ((have_low <= want_low) & (want_high <= have_high))).all())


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
    if len(factors) > 1 or factors[0][2] != "holds":
        runs = runs_of(size, [(shard.cut, mesh_shape[position]) for position, shard, _ in factors])
        return totals_over(runs, np.diff(runs), mesh_shape, factors)
    ((position, shard, _),) = factors
    counts = np.zeros(mesh_shape[position], np.int64)
    for _, length, period, starts, stops in _spans(shard.cut, len(counts)):
        counts += length // period * (stops - starts) + np.clip(length % period, starts, stops) - starts
    return counts.reshape([extent if at == position else 1 for at, extent in enumerate(mesh_shape)])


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


def holdings(tensor: DTensor, axis: int) -> list[tuple[Ranges, list[int]]]:
    """Each distinct share of one axis, with the devices that hold it."""
    cuts = {position: shard.cut for position, shard in tensor.shards if shard.axis == axis}
    devices = np.moveaxis(np.reshape(tensor.mesh.devices, tensor.mesh.shape), list(cuts), range(len(cuts)))
    found: dict[Ranges, list[int]] = {}
    for coordinates in np.ndindex(devices.shape[: len(cuts)]):
        ranges = held_ranges(tensor.type.shape[axis], zip(cuts.values(), coordinates, strict=True))
        found.setdefault(ranges, []).extend(devices[coordinates].ravel().tolist())
    return [(ranges, sorted(holders)) for ranges, holders in found.items()]


def filled_share(tensor: DTensor | None) -> float:
    return tensor.fill.share(int(local_sizes(tensor)[0].max())) if tensor and tensor.fill else 1


def held_bytes(tensor: DTensor) -> Array:
    if tensor.packing:
        return tensor.packing.bytes(local_sizes(tensor))
    whole = _product(local_sizes(tensor), tensor.mesh.rank) * tensor.type.itemsize
    return np.ceil(whole * filled_share(tensor)).astype(np.int64) if tensor.fill else whole


@lru_cache(maxsize=1 << 12)
def fullest(tensor: DTensor) -> tuple[int, Shape]:
    """The bytes and the shape of the largest shard."""
    held = held_bytes(tensor)
    sizes = (np.broadcast_to(size, held.shape).flat[held.argmax()] for size in local_sizes(tensor))
    return int(held.max()), tuple(map(int, sizes))


@lru_cache(maxsize=1 << 12)
def holds_as_many(first: DTensor, second: DTensor) -> bool:
    """Whether each device has as many elements of one tensor as of the other."""
    sizes = (_product(local_sizes(tensor), tensor.mesh.rank) for tensor in (first, second))
    return first.mesh == second.mesh and bool(np.equal(*sizes).all())


def moved_bytes(before: DTensor, after: DTensor, moving: Sequence[int]) -> int:
    """What the busiest device sends when devices fetch what they lack from neighbours along the `moving` axes."""
    source = [(position, shard, "first" if position in moving else "holds") for position, shard in before.shards]
    target = [(position, shard) for position, shard in after.shards if position in moving]
    wanted, kept = (
        _product(_counts(before, source + [(position, shard, how) for position, shard in target]), before.mesh.rank)
        for how in ("holders", "holds")
    )
    copies = math.prod(before.mesh.shape[position] for position in moving if after.layout[position] is None)
    share = max(filled_share(before), filled_share(after))  # a busy device receives more, and that takes as long
    return math.ceil(int((wanted * copies - kept).max()) * before.itemsize * share)
