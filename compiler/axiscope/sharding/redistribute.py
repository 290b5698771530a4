"""Lowers any change of placement to exchanges that move only what devices lack, named by their pattern."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from axiscope.ir.dtensor import DTensor, Partial, Shard
from axiscope.sharding.volume import covers, fullest, held_bytes, moved_bytes

REDUCING = ("all_reduce", "reduce_scatter")


class Exchange(NamedTuple):
    """`kind` is a collective, a "transfer" between meshes, a "copy" between targets, or a free local "slice"."""

    kind: str
    before: DTensor
    after: DTensor
    mesh_axes: tuple[int, ...] = ()
    sent_bytes: int = 0

    @property
    def is_halo(self) -> bool:
        return self.after.has_halo

    @property
    def group_size(self) -> int:
        return math.prod(self.before.mesh.shape[position] for position in self.mesh_axes)


@lru_cache(maxsize=1 << 14)
def exchanges(source: DTensor, target: DTensor) -> tuple[Exchange, ...]:
    """Slice first, so that less is sent; then finish partial results; then move the rest in one exchange."""
    if source.mesh != target.mesh:
        return (_transfer(source, target),)
    if source.type.shape != target.type.shape:  # attention's partial rows end with a log-sum-exp, which is dropped last
        last = target.type.rank - 1
        rows = _changed(target, ((position, None) for position, shard in target.shards if shard.axis == last))
        rows = rows._replace(type=source.type)
        return *exchanges(source, rows), Exchange("slice", rows, target)
    found: list[Exchange] = []
    current = source

    def change(kind: str, positions: list[int], final: bool = True) -> None:
        nonlocal current
        if not positions:
            return
        entries = [target.layout[p] if final else None for p in positions]
        after = _changed(current, zip(positions, entries, strict=True))
        exchange = Exchange(kind, current, after, tuple(positions))
        sent = _sent_bytes(exchange)
        found.append(exchange._replace(sent_bytes=sent, kind=kind if sent or kind in REDUCING else "slice"))
        current = after

    def different() -> list[int]:
        return [p for p, (old, new) in enumerate(zip(current.layout, target.layout, strict=True)) if old != new]

    def free() -> list[int]:
        return [p for p in different() if _has(current, target, p)]

    sliced = free()
    change("slice", sliced)
    partial = [p for p, entry in enumerate(current.layout) if isinstance(entry, Partial) and p in different()]
    scattered = [p for p, shard in target.shards if p in partial and shard.cut.is_partition]
    change("reduce_scatter", scattered)
    change("all_reduce", [p for p in partial if p not in scattered], final=False)
    change("slice", free())
    change(_pattern(current, target, different(), sliced), different())
    return tuple(found)


def sent_bytes(source: DTensor, target: DTensor) -> int:
    return sum(exchange.sent_bytes for exchange in exchanges(source, target))


def has_all(held: DTensor, needed: DTensor) -> bool:
    """Whether every device can read what it needs straight from what it holds."""
    return held.mesh == needed.mesh and all(_has(held, needed, position) for position in range(held.mesh.rank))


def _has(held: DTensor, needed: DTensor, position: int) -> bool:
    have, want = held.layout[position], needed.layout[position]
    if isinstance(have, Partial) or isinstance(want, Partial):
        return have == want
    return covers(have, want, held.mesh.shape[position])


def _changed(tensor: DTensor, changes: Iterable[tuple[int, Shard | Partial | None]]) -> DTensor:
    return tensor._replace(layout=tuple((dict(enumerate(tensor.layout)) | dict(changes)).values()))


def _pattern(source: DTensor, target: DTensor, moving: list[int], sliced: list[int]) -> str:
    old = {shard.axis for position, shard in source.shards if position in moving}
    new = {shard.axis for position, shard in target.shards if position in moving}
    if not new:
        # After a slice of the same tensor axis, the pieces come from one device and not from all of them.
        crossed = any(shard.axis in old for position, shard in target.shards if position in sliced)
        return "permute" if crossed else "all_gather"
    stays_split = all(target.layout[position] is not None for position in moving)
    return "all_to_all" if stays_split and old.isdisjoint(new) else "permute"


def _sent_bytes(exchange: Exchange) -> int:
    kind, before, after, group = exchange.kind, exchange.before, exchange.after, exchange.group_size
    if kind == "slice":
        return 0
    if kind in ("all_to_all", "permute"):
        return moved_bytes(before, after, exchange.mesh_axes)
    volume = fullest(after if kind == "all_gather" else before)[0]
    return -(-(2 if kind == "all_reduce" else 1) * volume * (group - 1) // group)


def _transfer(source: DTensor, target: DTensor) -> Exchange:
    """The receivers' bytes, spread over the senders in proportion to what each holds."""
    held, needed = (int(np.broadcast_to(held_bytes(side), side.mesh.shape).sum()) for side in (source, target))
    return Exchange("transfer", source, target, (), fullest(source)[0] * needed // max(held, 1))
