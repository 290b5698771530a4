"""Who sends what in an exchange, as indices into the devices' local buffers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from axiscope.ir.cut import Ranges, intersect, length
from axiscope.ir.dtensor import DTensor, Partial
from axiscope.ir.types import DTYPES, Array
from axiscope.ops.attention import BY_LOG_SUM_EXP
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


def group_of(exchange: Exchange, coordinates: tuple[int, ...]) -> Iterator[int]:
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
        senders = list(group_of(exchange, coordinates))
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


def combine(exchange: Exchange, terms: Sequence[Array], result: Array) -> None:
    """Finish a partial result. The terms of a 16-bit one are float32, and only their total is rounded."""
    partial = exchange.before.layout[exchange.mesh_axes[0]]
    assert isinstance(partial, Partial)
    if partial.combiner == BY_LOG_SUM_EXP:
        result[...] = _by_log_sum_exp(np.stack(terms))
        return
    wide, total = terms[0].dtype, terms[0]
    scratch = result if result.dtype == wide else np.empty(result.shape, wide)
    with np.errstate(all="ignore"):
        for term in terms[1:]:
            total = _COMBINERS[partial.combiner](total, term, out=scratch, dtype=wide)
        if total is not result:
            result[...] = total


def _by_log_sum_exp(terms: Array) -> Array:
    """Each term's rows are attention over some of the keys, and end with their log-sum-exp in two parts."""
    largest, rest = terms[..., -2:-1], terms[..., -1:]
    with np.errstate(all="ignore"):
        most = largest.max(axis=0)
        weights = np.where(largest == -np.inf, 0, np.exp(largest - most + rest))
        total = weights.sum(axis=0)
        rows = np.where(weights == 0, 0, terms * (weights / total)).sum(axis=0)
        # Where no device saw a key, or one met a NaN, the row is what the op has made of that.
        rows = np.where(total > 0, rows, np.take_along_axis(terms, (largest + rest).argmax(axis=0)[None], axis=0)[0])
        rows[..., -2:-1], rows[..., -1:] = most, np.where(most == -np.inf, 0, np.log(total))
    return np.asarray(rows)


@lru_cache(maxsize=1 << 10)
def places(tensor: DTensor) -> list[tuple[Region, Any]]:
    """For each device, what it holds and the NumPy index of that in the whole tensor."""
    whole = tuple(((0, size),) for size in tensor.type.shape)
    return [(region, _locate(region, whole)) for region in _regions(tensor)]


def scatter(tensor: DTensor, whole: Array, positions: Iterable[int]) -> dict[int, Array]:
    """Some devices' shards, contiguous and in the tensor's type. Those that hold the same elements share memory."""
    dtype = DTYPES[tensor.type.dtype]
    if not any(tensor.layout) and whole.flags.c_contiguous and whole.flags.aligned and whole.dtype == dtype:
        return dict.fromkeys(positions, whole)
    wanted = {position: places(tensor)[position] for position in positions}
    shards = {
        region: np.require(whole[index], dtype, ["C", "A", "E"]) for region, index in dict(wanted.values()).items()
    }
    return {position: shards[region] for position, (region, _) in wanted.items()}


def suppliers(tensor: DTensor) -> list[int]:
    """The first holder of each distinct shard."""
    return sorted({region: position for position, (region, _) in reversed(list(enumerate(places(tensor))))}.values())


def gather(tensor: DTensor, shards: Mapping[int, Array]) -> Array:
    """The whole tensor, from the shards of its `suppliers`."""
    if not any(tensor.layout):
        return shards[0]
    whole = np.empty(tensor.type.shape, DTYPES[tensor.type.dtype])
    for position in suppliers(tensor):
        whole[places(tensor)[position][1]] = shards[position]
    return whole
