"""Collects the nodes of a graph for a front end."""

from collections.abc import Sequence
from typing import Any, Literal

from axiscope.errors import AxiscopeError
from axiscope.ir.fill import Fill
from axiscope.ir.form import Form
from axiscope.ir.graph import Graph, Node, Span
from axiscope.ir.names import Names
from axiscope.ir.types import Array, TensorType
from axiscope.ops import form_of

MAX_NODES = 200_000
MAX_OPERANDS = 65_536  # of one op
MAX_NAME_CHARACTERS = 2_000  # what is made from a tensor repeats its name
MAX_CONSTANT_BYTES = 3 << 30  # constants, unlike weights, are in memory while planning


class GraphBuilder:
    """New nodes get the current `scope` and `span`. A name that is taken gets a numbered suffix."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.scope: tuple[str, ...] = ()
        self.span: Span | None = None
        self._names = Names()
        self._constant_bytes = 0
        self._constants: set[int] = set()

    def parameter(self, name: str, type: TensorType, role: Literal["input", "weight", "state"]) -> Node:
        return self._append(name, type.checked(), role)

    def constant(self, name: str, value: Array) -> Node:
        type = TensorType(value.shape, value.dtype.name).checked()
        self._constant_bytes += 0 if id(value) in self._constants else type.bytes
        self._constants.add(id(value))
        if self._constant_bytes > MAX_CONSTANT_BYTES:
            raise AxiscopeError(f"The program's constants pass the limit of {MAX_CONSTANT_BYTES / 2**30:g} GiB.")
        return self._append(name, type, "constant", attributes={"value": value})

    def apply(self, op: str, operands: Sequence[Node], name: str, /, **attributes: Any) -> Node:
        """Call one of `ops.OPS`. Every attribute is given, with tuples for lists."""
        if len(operands) > MAX_OPERANDS:
            raise AxiscopeError(f"`{op}` passes the limit of {MAX_OPERANDS:,} operands.")
        form = form_of(op, tuple(operand.type for operand in operands), attributes)
        return self._append(name, form.result, op, operands, attributes, form)

    def loop_nest(self, form: Form, operands: Sequence[Node], name: str, function: str) -> Node:
        """Call one block of the user's own loop nest, `function`."""
        return self._append(name, form.result.checked(), "call_tir", operands, {"function": function}, form)

    def opaque(self, type: TensorType, operands: Sequence[Node], name: str, function: str) -> Node:
        """Call something that can be planned and drawn but not run. It needs whole operands."""
        return self._append(name, type.checked(), "call_packed", operands, {"function": function})

    def claim(self, name: str) -> str:
        if len(name) > MAX_NAME_CHARACTERS:
            raise AxiscopeError(f"The name `{name[:40]}…` passes the limit of {MAX_NAME_CHARACTERS:,} characters.")
        return self._names.claim(name)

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
        node = Node(self.claim(name), type, op, tuple(operands), attributes or {}, form, self.scope, self.span)
        if op == "dispatch":
            node.fill = Fill(type.shape[:-1], node.attributes["chosen"])
        for operand in operands if op != "combine" else ():
            node.fill = node.fill or (operand.fill and operand.fill.of(type.shape))
        self.nodes.append(node)
        return node
