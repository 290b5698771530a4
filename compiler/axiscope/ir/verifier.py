"""Checks the invariants of a graph. A failure is a fault in Axiscope, never in a user's program."""

from axiscope.ir.expression import INDEX
from axiscope.ir.form import Form
from axiscope.ir.graph import Graph, Node


class VerificationError(AssertionError):
    pass


def require(condition: object, node: Node, message: str) -> None:
    if not condition:
        raise VerificationError(f"{node!r}: {message}")


def verify_graph(graph: Graph) -> None:
    defined: set[Node] = set()
    for node in graph.nodes:
        require(graph.by_name[node.name] is node and node not in defined, node, "its name is not unique")
        require(defined.issuperset(node.operands), node, "it reads a tensor that is not defined yet")
        if node.role != "activation":
            require(not node.operands and node.form is None, node, "only an op has operands and a form")
        if node.form is not None:
            _verify_form(node, node.form)
        defined.add(node)
    for node in graph.outputs:
        require(node in defined, node, "it is an output but not in the graph")


def _verify_form(node: Node, form: Form) -> None:
    require(form.result == node.type, node, f"its form gives {form.result}")
    require(form.operands == tuple(operand.type for operand in node.operands), node, "its form has other operands")
    require(form.body.variables <= set(form.loops), node, "its body uses a loop that does not exist")
    for load in form.loads:
        require(load.operand < len(form.operands), node, "it loads from an operand that it does not have")
        operand = form.operands[load.operand]
        require((load.dtype, len(load.indices)) == (operand.dtype, operand.rank), node, "a load has the wrong type")
        require(all(index.dtype == INDEX for index in load.indices), node, "an index is not int64")
