"""Constant folding: an op whose operands are all constants becomes a constant, within a budget of time and memory."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

from axiscope.errors import AxiscopeError
from axiscope.ir.graph import Graph, Node
from axiscope.ir.types import Array
from axiscope.ops import OPS, form_of

MAX_FOLDED_ELEMENTS = 1 << 20
# Once this much has been folded in all, only results as small as a shape still are.
MAX_FOLDED_BYTES = 1 << 28
MAX_FOLDING_STEPS = 1 << 31  # elements visited, in all
SHAPE_ELEMENTS = 64
# Their references pad the data first, which can take far more memory than the result does.
_NEVER_FOLDED = ("nn.conv", "nn.max_pool", "nn.avg_pool")
_VANISHING = ("astype", "broadcast_to", "concat", "reshape", "tile")


def changes_nothing(op: str, operands: Sequence[Node], attributes: Mapping[str, Any]) -> bool:
    """Some ops give their only operand back, if their result has its type."""
    types = tuple(operand.type for operand in operands)
    return op in _VANISHING and types == (form_of(op, types, attributes).result,)


class ConstantFolder:
    """One program's budget. A front end whose shapes depend on constants folds each op with it as it reads."""

    def __init__(self) -> None:
        self._bytes = self._steps = 0

    def value(self, op: str, operands: Sequence[Node], attributes: Mapping[str, Any]) -> Array | None:
        """What the op gives, or None if that is left to a kernel."""
        if op not in OPS or op in _NEVER_FOLDED or any(node.role != "constant" for node in operands):
            return None
        form = form_of(op, tuple(operand.type for operand in operands), attributes)
        result = form.result
        if result.size > (MAX_FOLDED_ELEMENTS if self._bytes < MAX_FOLDED_BYTES else SHAPE_ELEMENTS):
            return None
        steps = max([result.size, *(type.size for type in form.operands if form.reductions)])
        steps = result.size * form.operands[0].shape[-1] if op == "matmul" else steps
        steps = form.flops + steps if op == "einsum" else steps
        if self._steps + steps > MAX_FOLDING_STEPS and steps > SHAPE_ELEMENTS:
            if result.size > SHAPE_ELEMENTS:  # no shape needs it
                return None
            raise AxiscopeError(f"folding the model's constants passes the limit of {MAX_FOLDING_STEPS:,} steps")
        self._steps += steps
        self._bytes += result.bytes
        from axiscope.ops.reference import evaluate_op  # most plans fold nothing, and need not wait for this import

        return evaluate_op(op, [node.attributes["value"] for node in operands], attributes)


def fold_constants(graph: Graph, keep: Set[Node]) -> Graph:
    """The ops in `keep` stay ops. Any other changes in place, so that its readers and its annotations still find it."""
    folder, has_changed = ConstantFolder(), False
    for node in graph.nodes:
        if node not in keep and (value := folder.value(node.op, node.operands, node.attributes)) is not None:
            node.op, node.operands, node.attributes, node.form = "constant", (), {"value": value}, None
            has_changed = True
    return Graph(graph.nodes, graph.outputs) if has_changed else graph
