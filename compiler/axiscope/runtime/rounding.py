"""The reference of a 16-bit program, which follows a run step by step so that rounding errors never add up."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from axiscope.ir.arithmetic import cast
from axiscope.ir.graph import Graph, Node
from axiscope.ir.types import Array, TensorType, working_dtype
from axiscope.ops import form_of
from axiscope.ops.reference import evaluate_graph


def follow(
    graph: Graph, arrays: Mapping[Node, Array], stored: Mapping[Node, Array], judge: Callable[[Node, Array], None]
) -> None:
    """Give `judge` what each tensor that a run `stored` should be, if the stored tensors before it are right."""
    wide, versions = unrounded(graph)
    originals = {versions[node]: node for node in stored}

    def carry_on(version: Node, expected: Array) -> Array:
        if (node := originals.get(version)) is None:
            return expected
        with np.errstate(over="ignore"):
            judge(node, expected.astype(stored[node].dtype))
        return stored[node].astype(expected.dtype, copy=False)

    evaluate_graph(wide, arrays, carry_on)


def unrounded(graph: Graph) -> tuple[Graph, dict[Node, Node]]:
    """The graph as kernels compute it, in float32 and rounding only at a cast, and each tensor's version in that."""
    nodes: list[Node] = []
    wide: dict[Node, Node] = {}
    for tensor in graph.nodes:
        node = tensor.as_written
        type = TensorType(node.type.shape, working_dtype(node.type.dtype))
        operands = tuple(wide[operand] for operand in node.operands)
        if node.form and operands and node.op != "astype":
            form = replace(node.form, body=cast(node.form.body, type.dtype))
            nodes.append(replace(node, type=type, operands=operands, form=form))
        else:
            narrow, attributes = replace(node, operands=operands) if operands else node, {"dtype": type.dtype}
            form = form_of("astype", (node.type,), attributes)
            nodes += narrow, Node(node.name, type, "astype", (narrow,), attributes, form)
        wide[tensor] = nodes[-1]
    return Graph(tuple(nodes), tuple(wide[node] for node in graph.outputs)), wide
