"""Evaluates a whole graph, unsharded, and as it was written: attention is its separate ops."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from axiscope.errors import AxiscopeError
from axiscope.ir.graph import Graph, Node
from axiscope.ir.types import Array, TensorType
from axiscope.ops.reference.forms import evaluate_form
from axiscope.ops.reference.operations import evaluate_op


def evaluate_graph(
    graph: Graph, arrays: Mapping[Node, Array], carry_on: Callable[[Node, Array], Array] | None = None
) -> list[Array]:
    """The outputs of `graph`, given its inputs and weights. Each tensor is let go after its last reader.

    An operand that is not in the graph is among the `arrays` too.
    `carry_on` sees each tensor as it is made, and gives the value that its readers get.
    """
    outputs = set(graph.outputs)
    last_reader = {operand: node for node in graph.nodes for operand in (node, *node.as_written.operands)}
    live: dict[Node, Array] = {}
    for node in graph.nodes:
        try:
            operands = [live[each] if each in live else arrays[each] for each in node.as_written.operands]
            live[node] = _evaluate(node.as_written, operands, arrays)
        except AxiscopeError as error:
            raise AxiscopeError(f"`{node.name}` cannot be computed. {error.message}", *node.span or ()) from None
        if carry_on:
            live[node] = carry_on(node, live[node])
        for tensor in {node, *node.as_written.operands} - outputs:
            if last_reader[tensor] is node:
                live.pop(tensor, None)
    return [live[node] for node in graph.outputs]


def _evaluate(node: Node, operands: Sequence[Array], given: Mapping[Node, Array]) -> Array:
    if node.role == "constant":
        return np.asarray(node.attributes["value"])
    if node.role != "activation":
        array = given.get(node)
        if array is None and node.role == "state":
            return np.zeros(node.type.shape, node.type.dtype)
        if array is None or TensorType(array.shape, array.dtype.name) != node.type:
            raise AxiscopeError(f"This {node.role} needs an array of {node.type}.")
        return array
    if node.form is None:
        raise AxiscopeError(f"It calls `{node.attributes['function']}`, which can be planned but not run.")
    if node.op == "call_tir" or node.origin:
        return evaluate_form(node.form, operands)
    return evaluate_op(node.op, operands, node.attributes)
