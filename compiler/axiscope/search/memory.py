"""Bounds the peak of memory from below: by what is live as each op fetches, computes, and redistributes its result.

Only the first device of each mesh is counted. It is nearly always the fullest, and the planner has the last word.
"""

from collections.abc import Hashable, Iterator, Mapping, Set
from functools import cache
from typing import NamedTuple

import numpy as np

from axiscope.ir.dtensor import DTensor
from axiscope.ir.graph import Node
from axiscope.ir.liveness import lifetimes
from axiscope.search.integer_program import IntegerProgram, Terms, each
from axiscope.search.kernels import Kernels
from axiscope.search.shortening import Folding
from axiscope.sharding.volume import held_bytes

Holding = list[tuple[int, DTensor]]  # what is in memory if a variable is 1


class Fetch(NamedTuple):
    passing: Holding  # beside the tensor, on the way
    read: Holding
    added: Holding  # as much of that as is a new copy


class Holdings(NamedTuple):
    """By family, but for `fetches`, which go by reader and operand, and `unstored`."""

    placed: Mapping[Node, Holding]
    computed: Mapping[Node, Holding]
    finishing: Mapping[Node, Holding]
    finished: Mapping[Node, Holding]  # what an exchange has made of the result
    fetches: Mapping[tuple[Node, int], Fetch]
    unstored: Set[Node]  # tensors that one device would store, and that a split may let fuse with their readers


def bound_peak(
    program: IntegerProgram, peak: int, unit: float, folding: Folding, kernels: Kernels, holdings: Holdings
) -> None:
    for device in sorted({tensor.mesh.devices[0] for held in holdings.placed.values() for _, tensor in held}):
        _Device(program, unit, device).bound(peak, folding, kernels, holdings)


class _Device:
    def __init__(self, program: IntegerProgram, unit: float, device: int) -> None:
        @cache
        def size(tensor: DTensor) -> float:
            mesh = tensor.mesh
            sizes = np.broadcast_to(held_bytes(tensor), mesh.shape)
            return float(sizes.flat[mesh.devices.index(device)] / unit) if device in mesh.devices else 0.0

        self._program, self._size = program, size

    def _terms(self, holding: Holding) -> Terms:
        return [(variable, self._size(tensor)) for variable, tensor in holding]

    def _at_least(self, *sums: Terms) -> int:
        total = self._program.variable()
        for terms in sums:
            self._program.require([*terms, (total, -1)], low=0 if len(sums) == 1 else -np.inf)
        return total

    def bound(self, peak: int, folding: Folding, kernels: Kernels, holdings: Holdings) -> None:
        graph, count = folding.program.graph.without_inner, folding.count
        totals = {family: self._at_least(self._terms(placed)) for family, placed in holdings.placed.items()}
        held = {node: totals[family] for node, family in folding.family.items()}
        given = (node for node in held if node.role != "activation" and node in kernels.live)
        dropped = [(held[node], count[node] - 1.0) for node in graph.outputs if node.role == "activation"]
        always = self._at_least([*((held[node], count[node]) for node in given), *dropped])
        for row in self._moments(folding, kernels, holdings, held).values():
            self._program.require([*row, (always, 1), (peak, -1)])

    def _gathers(
        self, ops: list[Node], folding: Folding, kernels: Kernels, holdings: Holdings
    ) -> Iterator[tuple[int, int, int]]:
        """For each weight that an op reads: the variable for its gathered copy, its layer, and when it is read."""
        sizes: dict[tuple[Node, int], int] = {}
        seen: set[Node] = set()
        for moment, node in enumerate(ops):
            for number, operand in enumerate(node.operands if node not in kernels.from_weights else ()):
                if operand in kernels.from_weights and operand not in seen:
                    seen.add(operand)
                    if (key := (folding.family[node], number)) not in sizes:
                        # It is gathered as its op reads it, or as a view of it does.
                        view = holdings.finished[folding.family[operand]]
                        earlier = holdings.fetches[operand, 0].added if operand.operands else []
                        copies = (holdings.fetches[node, number].added, view, earlier)
                        sizes[key] = self._at_least(*map(self._terms, copies))
                    yield sizes[key], kernels.layers[node], moment

    def _moments(
        self, folding: Folding, kernels: Kernels, holdings: Holdings, held: Mapping[Node, int]
    ) -> dict[Hashable, Terms]:
        """Equal layers give equal keys."""
        graph = folding.program.graph.without_inner
        ops = [node for node in graph.with_role("activation") if node in kernels.live]
        lives = lifetimes([(*node.operands, node) for node in ops] + [graph.outputs])
        rows: dict[Hashable, Terms] = {None: []}
        live: list[Node] = []
        gathers = list(self._gathers(ops, folding, kernels, holdings))
        for moment, node in enumerate(ops):
            if node in kernels.from_weights:
                continue
            gathered = each(
                size for size, layer, used in gathers if used >= moment and layer <= kernels.layers[node] + 1
            )
            family, before = folding.family[node], gathered + each(held[other] for other in live)
            dying = {other for other in live if lives[other].last == moment}
            live = [other for other in live if other not in dying]
            after = gathered + each(held[other] for other in live)
            is_made = (node in kernels.stored or node in kernels.leading) and node not in holdings.unstored
            during = self._terms(holdings.computed[family]) if is_made else []
            for number, operand in enumerate(node.operands):
                if operand not in node.operands[:number] and operand not in kernels.from_weights:
                    fetch = holdings.fetches[node, number]
                    rows[family, number, *before] = before + self._terms(fetch.passing)
                    during += self._terms(fetch.read if operand in dying - kernels.tails else fetch.added)
            rows[family, "op", *before, None, *after] = after + during
            # A tensor that is never stored stands in for the operand that it keeps alive.
            if is_made or any(other.type.bytes >= node.type.bytes for other in dying):
                rows[family, "result", *after] = after + self._terms(holdings.finishing[family])
                live.append(node)
        return rows
