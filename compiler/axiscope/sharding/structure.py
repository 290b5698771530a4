"""What a graph's ops say about its axes, before any annotation is looked at."""

import bisect
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from axiscope.ir.graph import Graph, Node
from axiscope.sharding.axis_graph import AxisGroupGraph, Edge
from axiscope.sharding.links import Link, OpAxes, axes_of

TensorAxis: TypeAlias = tuple[Node, int]
MAX_SHARERS = 128  # keeps a mask that feeds every layer from making planning quadratic


class Through(NamedTuple):
    """The label of an edge: its op, and the links from its ends to a loop of that op. The result needs no link."""

    op: Node
    first: Link
    second: Link | None
    is_identity: bool

    def ends(self, edge: Edge[TensorAxis]) -> tuple[Link | None, Link | None]:
        """The links at the edge's source and at its target."""
        starts_first = edge.kind != "ascend" and edge.source == (self.op.operands[self.first.operand], self.first.axis)
        return (self.first, self.second) if starts_first else (self.second, self.first)


class Structure:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.position = {node: position for position, node in enumerate(graph.nodes)}
        self.axes: dict[Node, OpAxes] = {node: axes_of(node.form) for node in graph.nodes if node.form}
        self.from_inputs = self._descendants("input")
        self.from_weights = self._descendants("weight")

    @cached_property
    def axis_graph(self) -> AxisGroupGraph[TensorAxis, Any]:
        graph: AxisGroupGraph[TensorAxis, Any] = AxisGroupGraph()
        for node, axes in self.axes.items():
            for link, other in axes.joins:
                start = (node.operands[link.operand], link.axis)
                if isinstance(other, int):
                    graph.join(start, (node, other), "descend", Through(node, link, None, link.is_identity))
                else:
                    end = (node.operands[other.operand], other.axis)
                    graph.join(
                        start, end, "sibling", Through(node, link, other, link.is_identity and other.is_identity)
                    )
        return graph

    def _descendants(self, role: str) -> set[Node]:
        found: set[Node] = set()
        for node in self.graph.nodes:
            if node.op == role or not found.isdisjoint(node.operands):
                found.add(node)
        return found

    def is_constant(self, node: Node) -> bool:
        """Every device can make such a tensor by itself, so it stays whole and links nothing."""
        return node not in self.from_inputs and node not in self.from_weights

    def tensor_axes(self) -> Iterator[TensorAxis]:
        return ((node, axis) for node in self.graph.nodes for axis, size in enumerate(node.type.shape) if size > 1)

    @cached_property
    def classes(self) -> dict[TensorAxis, int]:
        """Axes that run index for index with each other share a number."""
        varying = self.from_inputs | self.from_weights

        def joins(edge: Edge[TensorAxis]) -> bool:
            return edge.label.is_identity and edge.source[0] in varying and edge.target[0] in varying

        return self.axis_graph.groups(self.tensor_axes(), joins)

    def like_readers(self, operand: Node, reader: Node) -> int:
        """How many ops of the same kind as `reader`, from it onwards, read `operand` in the same role."""
        place = reader.operands.index(operand)
        readers = self.graph.consumers[operand]
        first = bisect.bisect_left(readers, self.position[reader], key=self.position.__getitem__)
        later = readers[first : first + MAX_SHARERS]
        return sum(other.op == reader.op and other.operands[place : place + 1] == (operand,) for other in later)

    def whole_reader(self, node: Node, axis: int) -> Node | None:
        """An op that reads `node` and has no loop along `axis`, so that every device needs all of that axis."""
        for reader in self.graph.consumers[node]:
            axes = self.axes.get(reader)
            for position, operand in enumerate(reader.operands):
                if operand is node and not (axes and (axes.along(position, axis) or position in axes.unread)):
                    return reader
        return None
