"""Collects the nodes of a graph for a front end."""

from collections.abc import Sequence
from typing import Any, Literal

from axiscope.errors import AxiscopeError
from axiscope.ir.form import Form
from axiscope.ir.graph import Graph, Node, Span
from axiscope.ir.names import Names
from axiscope.ir.types import Array, TensorType
from axiscope.ops import form_of

MAX_NODES = 200_000


class GraphBuilder:
    """New nodes get the current `scope` and `span`. A name that is taken gets a numbered suffix."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.scope: tuple[str, ...] = ()
        self.span: Span | None = None
        self.names = Names()

    def parameter(self, name: str, type: TensorType, role: Literal["input", "weight"]) -> Node:
        return self._append(name, type.checked(), role)

    def constant(self, name: str, value: Array) -> Node:
        type = TensorType(value.shape, value.dtype.name).checked()
        return self._append(name, type, "constant", attributes={"value": value})

    def apply(self, op: str, operands: Sequence[Node], name: str, /, **attributes: Any) -> Node:
        """Call one of `ops.OPS`. Every attribute is given, with tuples for lists."""
        form = form_of(op, tuple(operand.type for operand in operands), attributes)
        return self._append(name, form.result, op, operands, attributes, form)

    def loop_nest(self, form: Form, operands: Sequence[Node], name: str, function: str) -> Node:
        """Call one block of the user's own loop nest, `function`."""
        return self._append(name, form.result.checked(), "call_tir", operands, {"function": function}, form)

    def opaque(self, type: TensorType, operands: Sequence[Node], name: str, function: str) -> Node:
        """Call something that can be planned and drawn but not run. It needs whole operands."""
        return self._append(name, type.checked(), "call_packed", operands, {"function": function})

    def finish(self, outputs: Sequence[Node]) -> Graph:
        return Graph(tuple(self.nodes), tuple(outputs))

    def _append(
        self,
        name: str,
        type: TensorType,
        op: str,
        operands: Sequence[Node] = (),
        attributes: dict[str, Any] | None = None,
        form: Form | None = None,
    ) -> Node:
        if len(self.nodes) >= MAX_NODES:
            raise AxiscopeError(f"The program passes the limit of {MAX_NODES:,} tensors.")
        node = Node(self.names.claim(name), type, op, tuple(operands), attributes or {}, form, self.scope, self.span)
        self.nodes.append(node)
        return node
