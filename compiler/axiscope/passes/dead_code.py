"""Dead code: whatever no output needs."""

from collections.abc import Iterable, Sequence, Set
from typing import Protocol, Self, TypeVar

from axiscope.ir.graph import Graph, Node


class _Reader(Protocol):
    @property
    def operands(self) -> Sequence[Self]: ...


Item = TypeVar("Item", bound=_Reader)


def live(items: Sequence[Item], wanted: Iterable[Item]) -> list[Item]:
    """Of a graph's nodes or a sharded program's steps, those that are `wanted` and all that they read, in order."""
    needed = set(wanted)
    for item in reversed(items):
        if item in needed:
            needed.update(item.operands)
    return [item for item in items if item in needed]


def remove_dead_code(graph: Graph, keep: Set[Node]) -> Graph:
    """Inputs stay too, since callers pass them."""
    nodes = live(graph.nodes, [*graph.outputs, *graph.with_role("input"), *keep])
    return Graph(tuple(nodes), graph.outputs) if len(nodes) < len(graph.nodes) else graph
