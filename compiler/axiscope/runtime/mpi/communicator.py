"""Exchanges between ranks. Rank n holds the nth device. Importing this joins the MPI job."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from mpi4py import MPI

from axiscope.errors import AxiscopeError
from axiscope.ir.dtensor import DTensor, Partial
from axiscope.ir.types import DTYPES, Array
from axiscope.ops.attention import BY_LOG_SUM_EXP
from axiscope.runtime.communicator import Communicator, Item
from axiscope.runtime.mpi.messages import add_all, broadcast, gather_all, swap
from axiscope.runtime.routing import combine, gather, group_of, messages, scatter, suppliers
from axiscope.sharding.legalize import ShardedProgram
from axiscope.sharding.redistribute import REDUCING, Exchange


def _empty(tensor: DTensor, position: int) -> Array:
    shape, dtype = tensor.local_type(tensor.mesh.coordinates()[position])
    return np.empty(shape, DTYPES[dtype])


def _all_to_all(group: MPI.Comm, outgoing: Sequence[Array], sizes: Sequence[int]) -> list[Array]:
    """Send one flat array to each member, and receive so many elements from each."""
    received = [
        outgoing[rank] if rank == group.rank else np.empty(size, outgoing[0].dtype) for rank, size in enumerate(sizes)
    ]
    others = [rank for rank in range(group.size) if rank != group.rank]
    swap(group, [(rank, outgoing[rank]) for rank in others], [(rank, received[rank]) for rank in others])
    return received


@cache
def _place_on_machine() -> tuple[int, int]:
    """This rank's number among those on its machine, and their count. Finding out takes several collectives."""
    machine = MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED)
    place = machine.rank, machine.size
    machine.Free()
    return place


class MpiCommunicator(Communicator):
    def __init__(self, sharded: ShardedProgram, filler: ShardedProgram | None = None) -> None:
        self._world, count = MPI.COMM_WORLD, len(sharded.devices)
        if self._world.size != count:
            advice = f"Start it with -n {count}."
            raise AxiscopeError(f"The plan has {count} devices, and the MPI job has {self._world.size} ranks. {advice}")
        super().__init__([sharded.devices[self._world.rank]])
        self.is_first = self._world.rank == 0
        self._ranks = {device: rank for rank, device in enumerate(sharded.devices)}
        self._worker_on_machine, neighbours = _place_on_machine()
        self.core_share = min(self.core_share, (os.cpu_count() or 1) // neighbours)
        self._groups: dict[object, tuple[MPI.Comm, list[int]]] = {}
        for _, exchange in (*sharded.communication, *(filler.communication if filler else ())):
            if exchange.mesh_axes and (exchange.before.mesh, exchange.mesh_axes) not in self._groups:
                self._groups[exchange.before.mesh, exchange.mesh_axes] = self._split(exchange)

    def _split(self, exchange: Exchange) -> tuple[MPI.Comm, list[int]]:
        """The sub-communicator along an exchange's mesh axes, and its members' positions in the mesh."""
        for position in self.positions(exchange.before):
            members = list(group_of(exchange, exchange.before.mesh.coordinates()[position]))
            return self._world.Split(members[0], position), members
        return self._world.Split(MPI.UNDEFINED), []

    def worker_on_machine(self, device: int) -> int:
        return self._worker_on_machine

    def collect(self, item: Item) -> list[Item]:
        return self._world.allgather(item)

    def from_worker0(self, tensor: DTensor, whole: Array | None) -> dict[int, Array]:
        if not tensor.shards and tensor.mesh.size == self._world.size:
            (position,) = self.positions(tensor)
            copy = super().from_worker0(tensor, whole)[position] if self.is_first else _empty(tensor, position)
            broadcast(self._world, copy, root=0)
            return {position: copy}
        if not self.is_first:
            shards = {position: _empty(tensor, position) for position in self.positions(tensor)}
            swap(self._world, incoming=[(0, shard) for shard in shards.values()])
            return shards
        assert whole is not None
        # One send each, so that worker 0 never holds a second whole tensor in another order.
        for position, device in enumerate(tensor.mesh.devices):
            if self._ranks[device]:
                swap(self._world, [(self._ranks[device], scatter(tensor, whole, [position])[position])])
        return super().from_worker0(tensor, whole)

    def to_worker0(self, tensor: DTensor, shards: Mapping[int, Array]) -> Array | None:
        held = dict(shards)
        for position in suppliers(tensor):
            if self.is_first and position not in shards:
                held[position] = _empty(tensor, position)
                swap(self._world, incoming=[(self._ranks[tensor.mesh.devices[position]], held[position])])
            elif not self.is_first and position in shards:
                swap(self._world, [(0, shards[position])])
        return gather(tensor, held) if self.is_first else None

    def exchange(self, exchange: Exchange, sources: Mapping[int, Array], results: Mapping[int, Array]) -> None:
        if exchange.kind in ("transfer", "slice"):
            self._send_and_receive(exchange, sources, results)
            return
        group, members = self._groups[exchange.before.mesh, exchange.mesh_axes]
        for position, source in sources.items():
            if exchange.kind == "all_reduce":
                self._all_reduce(exchange, group, source, results[position])
            else:
                self._collective(exchange, group, members, position, source, results[position])

    def _send_and_receive(self, exchange: Exchange, sources: Mapping[int, Array], results: Mapping[int, Array]) -> None:
        outgoing, incoming, arriving = [], [], []
        for sender, receiver, read, write in messages(exchange):
            if sender in sources and receiver in results:
                results[receiver][write] = sources[sender][read]
            elif sender in sources:
                rank = self._ranks[exchange.after.mesh.devices[receiver]]
                outgoing.append((rank, sources[sender][read]))
            elif receiver in results:
                rank, piece = self._ranks[exchange.before.mesh.devices[sender]], results[receiver][write].copy()
                incoming.append((rank, piece))
                arriving.append((results[receiver], write, piece))
        swap(self._world, outgoing, incoming)
        for result, write, piece in arriving:
            result[write] = piece

    def _all_reduce(self, exchange: Exchange, group: MPI.Comm, source: Array, result: Array) -> None:
        partial = exchange.before.layout[exchange.mesh_axes[0]]
        if partial == Partial("add") and result.dtype.name in ("float32", "float64"):
            add_all(group, source, result)
            return
        # MPI cannot round a sum to 16 bits, and its maximum loses NaN. So each rank finishes one piece itself.
        width = source.shape[-1] if partial == Partial(BY_LOG_SUM_EXP) else 1
        pieces = [piece.ravel() for piece in np.array_split(source.reshape(-1, width), group.size)]
        own = np.empty_like(pieces[group.rank], result.dtype)
        terms = _all_to_all(group, pieces, [own.size] * group.size)
        combine(exchange, [term.reshape(-1, width) for term in terms], own.reshape(-1, width))
        gather_all(group, own, [piece.size for piece in pieces], result)

    def _collective(
        self, exchange: Exchange, group: MPI.Comm, members: list[int], position: int, source: Array, result: Array
    ) -> None:
        mine = [message for message in messages(exchange) if position in (message.sender, message.receiver)]
        incoming = {message.sender: message for message in mine if message.receiver == position}
        terms: dict[int, Any]
        if exchange.kind == "all_gather":
            shards = [_empty(exchange.before, member) for member in members]
            sizes = [shard.size for shard in shards]
            pieces = gather_all(group, source, sizes, np.empty(sum(sizes), source.dtype))
            whole = zip(members, shards, pieces, strict=True)
            terms = {at: piece.reshape(shard.shape)[incoming[at].read] for at, shard, piece in whole if at in incoming}
        else:
            outgoing = {
                message.receiver: source[message.read].ravel() for message in mine if message.sender == position
            }
            shapes = {sender: result[message.write].shape for sender, message in incoming.items()}
            sizes = [int(np.prod(shapes.get(member, 0))) for member in members]
            pieces = _all_to_all(group, [outgoing.get(member, source.ravel()[:0]) for member in members], sizes)
            terms = {at: piece.reshape(shapes[at]) for at, piece in zip(members, pieces, strict=True) if at in shapes}
        if exchange.kind not in REDUCING:
            for sender, term in terms.items():
                result[incoming[sender].write] = term
        elif terms:
            combine(exchange, list(terms.values()), result)

    def close(self) -> None:
        while self._groups:
            group, members = self._groups.popitem()[1]
            if members:
                group.Free()
