"""Exchanges between mesh devices that all live in this process."""

import itertools
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from axiscope.ir.cut import Ranges, intersect, length
from axiscope.ir.dtensor import DTensor, Partial
from axiscope.ir.types import DTYPES, Array, working_dtype
from axiscope.sharding.local_view import indices_of
from axiscope.sharding.redistribute import REDUCING, Exchange

Region = tuple[Ranges, ...]
_COMBINERS = {"add": np.add, "multiply": np.multiply, "maximum": np.maximum, "minimum": np.minimum}


class Message(NamedTuple):
    """Devices are numbered by their place in their mesh. `read` and `write` index their local buffers."""

    sender: int
    receiver: int
    read: Any
    write: Any


@lru_cache(maxsize=1 << 12)
def _locate(part: Region, held: Region) -> Any:
    """The NumPy index of `part` in a buffer that holds `held`."""
    positions = [np.searchsorted(indices_of(whole), indices_of(some)) for some, whole in zip(part, held, strict=True)]
    if all(len(axis) and axis[-1] - axis[0] + 1 == len(axis) for axis in positions):
        return (*(slice(axis[0], axis[-1] + 1) for axis in positions), ...)
    return np.ix_(*positions)


@lru_cache(maxsize=1 << 12)
def _common(left: Region, right: Region) -> Region:
    return tuple(map(intersect, left, right))


def _regions(tensor: DTensor) -> list[Region]:
    return [tensor.ranges(coordinates) for coordinates in tensor.mesh.coordinates()]


def _senders(exchange: Exchange, coordinates: tuple[int, ...]) -> Iterator[int]:
    """A receiver's group: the devices that differ from it only along the exchange's mesh axes."""
    shape = exchange.before.mesh.shape
    if exchange.kind == "transfer":
        return iter(range(exchange.before.mesh.size))
    choices = [range(size) if axis in exchange.mesh_axes else [coordinates[axis]] for axis, size in enumerate(shape)]
    return iter(np.ravel_multi_index(np.ix_(*choices), shape).ravel().tolist())


@lru_cache(maxsize=1 << 10)
def messages(exchange: Exchange) -> list[Message]:
    """Who sends what. A receiver keeps what it has, and of several equal copies it takes one."""
    held, found = _regions(exchange.before), []
    source, target = exchange.before.mesh, exchange.after.mesh
    for receiver, (coordinates, needed) in enumerate(zip(target.coordinates(), _regions(exchange.after), strict=True)):
        senders = list(_senders(exchange, coordinates))
        if exchange.kind not in REDUCING:
            senders.sort(key=lambda sender: (source.devices[sender] != target.devices[receiver], sender != receiver))
        received = set()
        for sender in senders:
            part = _common(held[sender], needed)
            if all(map(length, part)) and (exchange.kind in REDUCING or part not in received):
                received.add(part)
                found.append(Message(sender, receiver, _locate(part, held[sender]), _locate(part, needed)))
                if part == needed and exchange.kind not in REDUCING:
                    break
    return found


def communicate(exchange: Exchange, sources: Sequence[Array], targets: Sequence[Array]) -> None:
    if exchange.kind not in REDUCING:
        for sender, receiver, read, write in messages(exchange):
            targets[receiver][write] = sources[sender][read]
        return
    partial = exchange.before.layout[exchange.mesh_axes[0]]
    assert isinstance(partial, Partial)
    # 16-bit terms are combined in float32 and rounded once.
    wide = DTYPES[working_dtype(exchange.before.type.dtype)]
    finished: dict[tuple[int, ...], Array] = {}
    for receiver, group in itertools.groupby(messages(exchange), key=lambda message: message.receiver):
        incoming, target = list(group), targets[receiver]
        senders = tuple(message.sender for message in incoming)
        if exchange.kind == "all_reduce" and senders in finished:
            target[...] = finished[senders]
            continue
        total, *terms = (sources[message.sender][message.read] for message in incoming)
        scratch = target if target.dtype == wide else np.empty(target.shape, wide)
        with np.errstate(all="ignore"):
            for term in terms:
                total = _COMBINERS[partial.combiner](total, term, out=scratch, dtype=wide)
            if total is not target:
                target[...] = total
        finished[senders] = target


@lru_cache(maxsize=1 << 10)
def _places(tensor: DTensor) -> list[tuple[Region, Any]]:
    whole = tuple(((0, size),) for size in tensor.type.shape)
    return [(region, _locate(region, whole)) for region in _regions(tensor)]


def scatter(tensor: DTensor, whole: Array) -> list[Array]:
    """Each device's shard, contiguous. Devices that hold the same elements share the memory."""
    places = _places(tensor)
    shards = {region: np.require(whole[index], requirements=["C", "A"]) for region, index in dict(places).items()}
    return [shards[region] for region, _ in places]


def gather(tensor: DTensor, shards: Sequence[Array]) -> Array:
    whole = np.empty(tensor.type.shape, DTYPES[tensor.type.dtype])
    distinct = {region: (index, shard) for (region, index), shard in zip(_places(tensor), shards, strict=True)}
    for index, shard in distinct.values():
        whole[index] = shard
    return whole
