"""Lets partial sums travel through linear ops, and finishes them where that sends the fewest bytes.

    a ─ P ─┐
           add ─ P ─ add ─ all-reduce       in place of one all-reduce for `a`, and one for `b`
    b ─ P ─┘    copy ─┘

On each mesh axis, the ops that could take the terms form a network from the split sums to whatever needs a total.
Finishing a tensor cuts the network there, so the best places are a minimum cut. Of equal ones, the earliest is taken.
"""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import lru_cache

from axiscope.ir.dtensor import DTensor, Layout, Partial, Shard
from axiscope.ir.form import Form
from axiscope.ir.graph import Node
from axiscope.sharding.choices import Choice
from axiscope.sharding.legalize import ShardedProgram, physical
from axiscope.sharding.linearity import is_linear
from axiscope.sharding.redistribute import REDUCING, sent_bytes
from axiscope.sharding.structure import Structure

SUM = Partial("add")
MAX_OPS = 4096  # that terms pass through, on one mesh axis

IsBound = Callable[[Node, int], bool]
_Side = tuple[Node, bool]
_Room = dict[_Side, dict[_Side, float]]


def left_partial(
    structure: Structure, program: ShardedProgram, tensors: Mapping[Node, DTensor], is_bound: IsBound
) -> list[tuple[Node, int]]:
    """The tensors that are better left partial, each with its mesh axis."""
    sums: dict[int, list[Node]] = defaultdict(list)
    for step, exchange in program.communication:
        if exchange.kind in REDUCING and not step.part:
            for position in exchange.mesh_axes:
                sums[position] += [step.node] * (exchange.before.layout[position] == SUM)
    choices = {step.node: step.choice for step in program.live_steps if step.choice} if sums else {}
    networks = (_Network(structure, choices, tensors, is_bound, position, nodes) for position, nodes in sums.items())
    return [(node, network.position) for network in networks for node in network.before_the_cut()]


@lru_cache(maxsize=1 << 12)
def _linear_operands(form: Form, groups: tuple[frozenset[int], ...]) -> frozenset[int]:
    """As many as the form is linear in at once. A group is the places at which it reads one tensor."""
    taken = frozenset[int]()
    for group in groups:
        taken |= group if is_linear(form, taken | group) else frozenset()
    return taken


@lru_cache(maxsize=1 << 12)
def _finishing_bytes(tensor: DTensor, position: int, computed: Layout) -> int:
    """Where a collective finishes sums on other mesh axes anyway, only what this one adds to it."""
    tensor = terms = physical(tensor)
    for other, entry in enumerate(computed):
        terms = terms.with_entry(other, SUM) if entry == SUM and other != position else terms
    return max(sent_bytes(terms.with_entry(position, SUM), tensor) - sent_bytes(terms, tensor), 0)


class _Network:
    def __init__(
        self,
        structure: Structure,
        choices: Mapping[Node, Choice],
        tensors: Mapping[Node, DTensor],
        is_bound: IsBound,
        position: int,
        sums: list[Node],
    ) -> None:
        self.position, self._structure, self._choices, self._tensors = position, structure, choices, tensors
        self._sums, graph = dict.fromkeys(sums), structure.graph.without_inner
        self._onwards: dict[Node, list[Node]] = {}  # the readers of each tensor that all of them can take as terms
        self._is_bound, self._outputs, reached = is_bound, set(graph.outputs), set(sums)
        waiting = [(structure.position[node], node) for node in self._sums]
        heapq.heapify(waiting)
        while waiting and len(reached) < len(sums) + MAX_OPS:
            node = heapq.heappop(waiting)[1]
            readers = [reader for reader in graph.consumers[node] if reader in choices]
            if (
                node not in self._outputs
                and not is_bound(node, position)
                and all(self._takes(reader, node) for reader in readers)
            ):
                self._onwards[node] = readers
                for reader in (reader for reader in readers if reader not in reached):
                    reached.add(reader)
                    heapq.heappush(waiting, (structure.position[reader], reader))
        self._reached = reached

    def _takes(self, reader: Node, node: Node) -> bool:
        """Whether the op can take this tensor's terms too, beside those of its earlier operands."""
        axes, tensors, position = self._structure.axes.get(reader), self._tensors, self.position
        if axes is None or axes.passages or reader.spelling or reader.replaces or reader in self._sums:
            return False
        terms = [operand for operand in dict.fromkeys(reader.operands) if operand in self._onwards]
        groups = tuple(
            frozenset(at for at, each in enumerate(reader.operands) if each is one) for one in (*terms, node)
        )
        if not groups[-1] <= _linear_operands(axes.form, groups):
            return False
        mesh = tensors[reader].mesh
        if any(tensors[operand].mesh != mesh for operand in reader.operands):
            return False
        # Each device would do all of the op, on all of its other operands. A weighted sum costs no more than an add.
        if axes.form.is_contraction and axes.form.flops > 2 * node.type.size and self._choices[reader].splits[position]:
            return False
        others = (operand for operand in reader.operands if operand is not node and operand not in self._sums)
        return not any(isinstance(tensors[other].layout[position], Shard) for other in others if other not in terms)

    def before_the_cut(self) -> list[Node]:
        """By augmenting paths. A tensor is an edge from its `False` side to its `True` side, as wide as its bytes."""
        room: _Room = defaultdict(dict)
        for node in self._reached:
            computed = self._choices[node].result.layout
            edges = [((node, False), (node, True), _finishing_bytes(self._tensors[node], self.position, computed))]
            for start, end, width in edges + [
                ((node, True), (reader, False), math.inf) for reader in self._onwards.get(node, ())
            ]:
                room[start][end], room[end][start] = width, 0
        before: set[Node] = set()
        for source in self._sums:
            while (search := self._search(room, source))[1]:
                came_from, side = search
                path = []
                while side:
                    path.append(side)
                    side = came_from[side]
                flow = min(room[start][stop] for stop, start in itertools.pairwise(path))
                for stop, start in itertools.pairwise(path):
                    room[start][stop] -= flow
                    room[stop][start] += flow
        for source in self._sums:
            before.update(node for node, is_past in self._search(room, source)[0] if is_past)
        return sorted(before, key=self._structure.position.__getitem__)

    def _search(self, room: _Room, source: Node) -> tuple[dict[_Side, _Side | None], _Side | None]:
        """What can still be reached and from where, up to the first tensor that must be finished."""
        came_from: dict[_Side, _Side | None] = {(source, False): None}
        waiting = list(came_from)
        for side in waiting:
            if side[1] and side[0] not in self._onwards:
                return came_from, side
            for other in (other for other, width in room[side].items() if width > 0 and other not in came_from):
                came_from[other] = side
                waiting.append(other)
        return came_from, None
