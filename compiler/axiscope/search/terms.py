"""Which tensors a search may leave as partial sums: those whose sum could then be finished for less."""

from axiscope.ir.graph import Node
from axiscope.sharding.linearity import is_linear
from axiscope.sharding.structure import Structure


def places_of(operand: Node, reader: Node) -> frozenset[int]:
    return frozenset(at for at, each in enumerate(reader.operands) if each is operand)


def worth_leaving_partial(structure: Structure) -> set[Node]:
    """Only linear ops read them, and further on the terms shrink or meet those of another sum."""
    graph, sums = structure.graph.without_inner, dict[Node, frozenset[Node]]()

    def takes(reader: Node, node: Node) -> bool:
        axes = structure.axes.get(reader)
        return bool(
            axes and not axes.passages and not reader.spelling and is_linear(axes.form, places_of(node, reader))
        )

    outputs = set(graph.outputs)
    for node in graph.nodes:
        axes = structure.axes.get(node)
        reaching = frozenset[Node]().union(*(sums.get(operand, ()) for operand in node.operands))
        own = frozenset([node] if axes and "add" in axes.combiners.values() else [])
        if (own or reaching) and node not in outputs and all(takes(reader, node) for reader in graph.consumers[node]):
            sums[node] = own or reaching

    def meets_another(reader: Node, node: Node) -> bool:
        others = (other for other in reader.operands if sums.get(other, sums[node]) != sums[node])
        return any(
            reader.form and is_linear(reader.form, places_of(node, reader) | places_of(other, reader))
            for other in others
        )

    def shrinks(reader: Node, node: Node) -> bool:
        """Not by a product, which every device would do in full. Offering that slows the search of every MLP."""
        return reader.type.bytes < node.type.bytes and not structure.axes[reader].form.is_contraction

    found: set[Node] = set()
    for node in reversed(sums):
        readers = graph.consumers[node]
        gains = (each in found or shrinks(each, node) or meets_another(each, node) for each in readers)
        if any(gains):
            found.add(node)
    return found
