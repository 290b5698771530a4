"""Communicators move tensors between mesh devices. This one holds all of them, in this process."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TypeVar

from axiscope.ir.dtensor import DTensor
from axiscope.ir.types import Array
from axiscope.runtime.routing import combine, gather, messages, scatter
from axiscope.sharding.redistribute import REDUCING, Exchange
from axiscope.system.machine import available_cores

Item = TypeVar("Item")


class Communicator:
    """Shards go by position in their mesh. Under MPI every process makes the same calls, in the same order."""

    is_first = True  # whether this process is worker 0

    def __init__(self, devices: Sequence[int]) -> None:
        self.devices = devices  # those that this process holds
        self.core_share = available_cores()
        self._workers = {device: number for number, device in enumerate(devices)}

    def worker_on_machine(self, device: int) -> int:
        return self._workers[device]

    def positions(self, tensor: DTensor) -> list[int]:
        return [position for position, device in enumerate(tensor.mesh.devices) if device in self._workers]

    def collect(self, item: Item) -> list[Item]:
        """Every process's item, once all have given theirs."""
        return [item]

    def from_worker0(self, tensor: DTensor, whole: Array | None) -> dict[int, Array]:
        """Scatter a tensor that only worker 0 has, or broadcast it if it is not split."""
        assert whole is not None
        return scatter(tensor, whole, self.positions(tensor))

    def to_worker0(self, tensor: DTensor, shards: Mapping[int, Array]) -> Array | None:
        return gather(tensor, shards)

    def exchange(self, exchange: Exchange, sources: Mapping[int, Array], results: Mapping[int, Array]) -> None:
        if exchange.kind not in REDUCING:
            for sender, receiver, read, write in messages(exchange):
                results[receiver][write] = sources[sender][read]
            return
        finished: dict[tuple[int, ...], Array] = {}
        for receiver, group in itertools.groupby(messages(exchange), key=lambda message: message.receiver):
            incoming = list(group)
            senders = tuple(message.sender for message in incoming)
            if exchange.kind == "all_reduce" and senders in finished:
                results[receiver][...] = finished[senders]
            else:
                combine(exchange, [sources[message.sender][message.read] for message in incoming], results[receiver])
                finished[senders] = results[receiver]

    def close(self) -> None:
        """There is nothing to free in one process."""
