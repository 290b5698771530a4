"""The same graph with no 16-bit rounding, to measure how far that rounding alone moves its results."""

from dataclasses import replace

from axiscope.ir.arithmetic import cast
from axiscope.ir.graph import Graph, Node
from axiscope.ir.types import TensorType, working_dtype
from axiscope.ops import form_of


def unrounded(graph: Graph) -> Graph:
    """For the NumPy reference only. It has the same parameters and constants, and widens each where it stands."""
    nodes: list[Node] = []
    wide: dict[Node, Node] = {}
    for node in graph.nodes:
        type = TensorType(node.type.shape, working_dtype(node.type.dtype))
        if node.form:
            attributes = {**node.attributes, "dtype": type.dtype} if "dtype" in node.attributes else node.attributes
            operands = tuple(wide[operand] for operand in node.operands)
            form = replace(node.form, body=cast(node.form.body, type.dtype))
            nodes.append(replace(node, type=type, operands=operands, attributes=attributes, form=form))
        else:
            attributes = {"dtype": type.dtype}
            form = form_of("astype", (node.type,), attributes)
            nodes += node, Node(node.name, type, "astype", (node,), attributes, form)
        wide[node] = nodes[-1]
    return Graph(tuple(nodes), tuple(wide[node] for node in graph.outputs))
