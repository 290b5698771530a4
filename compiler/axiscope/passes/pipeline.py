"""The passes that a graph goes through before it is partitioned. Fusion comes after that."""

from collections.abc import Set

from axiscope.ir.graph import Graph, Node
from axiscope.ir.verifier import verify_graph
from axiscope.passes.dead_code import remove_dead_code
from axiscope.passes.folding import fold_constants

# Each leaves the tensors in `keep` as they are, and gives back the same graph if it has nothing to do.
PASSES = (fold_constants, remove_dead_code)


def run_passes(graph: Graph, keep: Set[Node]) -> Graph:
    for run in PASSES:
        before, graph = graph, run(graph, keep)
        if graph is not before:
            verify_graph(graph)
    return graph
