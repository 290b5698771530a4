"""The axis-group graph: axes joined by edges, along which any fact about an axis can spread."""

import heapq
import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from axiscope.errors import AxiscopeError

if TYPE_CHECKING:
    import networkx

Axis = TypeVar("Axis", bound=Hashable)
Fact = TypeVar("Fact")
_REVERSE = {"descend": "ascend", "ascend": "descend", "sibling": "sibling"}


class Edge(NamedTuple, Generic[Axis]):
    source: Axis
    target: Axis
    kind: str  # "descend" from operand to result, "ascend" back, or "sibling" between operands
    label: Any


class AxisGroupGraph(Generic[Axis, Fact]):
    """An axis is any hashable value, usually `(tensor, axis number)`. A fact is anything but None.

    >>> graph = AxisGroupGraph()
    >>> graph.join(("x", 0), ("y", 1))
    >>> graph.add_source(("y", 1), "batch")
    >>> graph.propagate()
    >>> graph.query(("x", 0))
    'batch'
    """

    def __init__(self) -> None:
        self._edges: dict[Axis, list[Edge[Axis]]] = {}
        self._facts: dict[Axis, Fact] = {}
        self._arrivals: dict[Axis, Edge[Axis]] = {}
        self._cut_points: set[Axis] = set()
        self._new_sources: list[Axis] = []

    def join(self, first: Axis, second: Axis, kind: str = "descend", label: Any = None) -> None:
        """Add an edge of this kind from `first` to `second`, and its reverse."""
        if kind not in _REVERSE:
            raise AxiscopeError(f"An edge's kind is descend, ascend or sibling, not `{kind}`.")
        make = tuple.__new__  # in half the time of the class's own, and a model has tens of thousands of edges
        self._edges.setdefault(first, []).append(make(Edge, (first, second, kind, label)))
        self._edges.setdefault(second, []).append(make(Edge, (second, first, _REVERSE[kind], label)))

    def add_source(self, axis: Axis, fact: Fact) -> None:
        """Give `axis` a fact, to be spread by the next `propagate`."""
        self._facts[axis] = fact
        self._arrivals.pop(axis, None)
        self._new_sources.append(axis)

    def add_cut_point(self, axis: Axis) -> None:
        """Keep facts from spreading into `axis`, and so through it."""
        self._cut_points.add(axis)

    def propagate(
        self,
        carry: Callable[[Edge[Axis], Fact], Fact | None] | None = None,
        order: Callable[[Edge[Axis]], Any] | None = None,
    ) -> None:
        """Spread the facts of the sources added since the last call. A fact is never overwritten.

        `carry` says what a fact becomes across an edge, or None to stop it; by default it stays the same.
        Of the edges that a fact has reached, the least by `order` is crossed first; ties go breadth first.
        """
        waiting: list[tuple[Any, int, Edge[Axis]]] = []
        arrival, edges, facts, cut_points = itertools.count(), self._edges, self._facts, self._cut_points

        def reach(axis: Axis) -> None:
            for edge in edges.get(axis, ()):
                if (target := edge.target) not in facts and not (cut_points and target in cut_points):
                    heapq.heappush(waiting, (order(edge) if order else 0, next(arrival), edge))

        while self._new_sources:
            sources, self._new_sources = self._new_sources, []
            for source in sources:
                reach(source)
        while waiting:
            edge = heapq.heappop(waiting)[2]
            if edge.target not in self._facts:
                fact = carry(edge, self._facts[edge.source]) if carry else self._facts[edge.source]
                if fact is not None:
                    self._facts[edge.target], self._arrivals[edge.target] = fact, edge
                    reach(edge.target)

    def query(self, axis: Axis) -> Fact | None:
        """The fact that has reached `axis`, if any."""
        return self._facts.get(axis)

    def edges(self, axis: Axis) -> Sequence[Edge[Axis]]:
        """The edges that leave `axis`."""
        return self._edges.get(axis, ())

    def route(self, axis: Axis) -> list[Edge[Axis]]:
        """The edges by which the fact of `axis` came from its source."""
        edges = []
        while edge := self._arrivals.get(axis):
            edges.append(edge)
            axis = edge.source
        return edges[::-1]

    def groups(self, axes: Iterable[Axis], joins: Callable[[Edge[Axis]], bool] | None = None) -> dict[Axis, int]:
        """Number the connected groups of `axes` in order, counting only the edges that `joins` accepts."""
        numbers: dict[Axis, int] = {}
        count, edges = 0, self._edges
        for first in axes:
            if first in numbers:
                continue
            numbers[first] = count
            members = [first]
            for member in members:
                for edge in edges.get(member, ()):
                    if (target := edge.target) not in numbers and (joins is None or joins(edge)):
                        numbers[target] = count
                        members.append(target)
            count += 1
        return numbers

    def without_facts(self) -> "AxisGroupGraph[Axis, Any]":
        """A graph for another kind of fact. It shares this one's edges, so joining in either shows in both."""
        fresh: AxisGroupGraph[Axis, Any] = AxisGroupGraph()
        fresh._edges = self._edges
        return fresh

    def to_networkx(self) -> "networkx.MultiDiGraph[Axis]":
        """Nodes have the attributes `fact` and `cut_point`, and edges `kind` and `label`."""
        import networkx  # Slow to import, and planning does not need it.

        graph: networkx.MultiDiGraph[Axis] = networkx.MultiDiGraph()
        for axis in itertools.chain(self._edges, self._facts):
            graph.add_node(axis, fact=self.query(axis), cut_point=axis in self._cut_points)
        for edge in itertools.chain.from_iterable(self._edges.values()):
            graph.add_edge(edge.source, edge.target, kind=edge.kind, label=edge.label)
        return graph
