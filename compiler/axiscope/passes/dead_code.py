"""Dead code: whatever no output needs."""

from collections.abc import Set

from axiscope.ir.graph import Graph, Node
from axiscope.ir.liveness import live


def remove_dead_code(graph: Graph, keep: Set[Node]) -> Graph:
    """Inputs stay too, since callers pass them."""
    nodes = live(graph.nodes, [*graph.outputs, *graph.with_role("input"), *keep])
    return Graph(tuple(nodes), graph.outputs) if len(nodes) < len(graph.nodes) else graph
