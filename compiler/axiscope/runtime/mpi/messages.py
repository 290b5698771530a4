"""Flat arrays of any size over MPI. Importing this joins the MPI job.

Before MPI 4, and so in Open MPI, a count or a displacement has 32 bits. Arrays therefore go in parts, which both ends
cut alike and which arrive in order. They travel as bytes in their storage type, since MPI has no bfloat16.
"""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
from mpi4py import MPI

from axiscope.ir.types import Array

MOST_BYTES = 1 << 30  # in one call

Addressed = Iterable[tuple[int, Array]]  # each array with the rank at its other end


def _bytes(array: Array) -> Array:
    """A view, unless the array is strided."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _parts(flat: Array) -> list[Array]:
    step = MOST_BYTES // flat.itemsize
    return [flat[start : start + step] for start in range(0, flat.size, step)]


def swap(group: MPI.Comm, outgoing: Addressed = (), incoming: Addressed = ()) -> None:
    """Send some arrays and fill others, which are contiguous."""
    requests = [group.Irecv(part, rank) for rank, array in incoming for part in _parts(_bytes(array))]
    requests += [group.Isend(part, rank) for rank, array in outgoing for part in _parts(_bytes(array))]
    MPI.Request.Waitall(requests)


def broadcast(group: MPI.Comm, array: Array, root: int) -> None:
    for part in _parts(_bytes(array)):
        group.Bcast(part, root)


def add_all(group: MPI.Comm, source: Array, result: Array) -> None:
    """For float32 and float64."""
    for term, total in zip(_parts(source.reshape(-1)), _parts(result.reshape(-1)), strict=True):
        group.Allreduce(term, total, MPI.SUM)


def gather_all(group: MPI.Comm, own: Array, sizes: Sequence[int], into: Array) -> list[Array]:
    """Put every member's array, of so many elements, one after another in `into`. Gives them as views of that."""
    pieces = np.split(into.reshape(-1), list(itertools.accumulate(sizes))[:-1])
    if into.nbytes <= MOST_BYTES:
        group.Allgatherv(_bytes(own), [_bytes(into), [piece.nbytes for piece in pieces]])
        return pieces
    pieces[group.rank][...] = own.reshape(-1)
    for root, piece in enumerate(pieces):
        broadcast(group, piece, root)
    return pieces
