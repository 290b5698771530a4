"""The graph as it grows: nodes are folded as they are made, and named at the end for their modules."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from axiscope.frontends.lowering.emit import Emit
from axiscope.ir.builder import GraphBuilder
from axiscope.ir.graph import Diagnostic, Graph, Node
from axiscope.ir.names import Names
from axiscope.ir.types import FLOATS, Array
from axiscope.ops.elementwise import STOP_GRADIENT
from axiscope.passes.dead_code import remove_dead_code
from axiscope.passes.folding import ConstantFolder, changes_nothing


class Step(NamedTuple):
    op: str
    operands: Sequence[Node]
    attributes: Mapping[str, Any]


class GrowingGraph(Emit):
    def __init__(self) -> None:
        self.builder, self.op_name = GraphBuilder(), ""
        self.labels: dict[Node, str] = {}  # the last part of a name. A node without one has its name already
        self.learning: set[Node] = set()  # what a gradient would pass through
        self.notes: dict[str, Diagnostic] = {}
        self._folder, self._trails = ConstantFolder(), list[dict[Node, Step]]()

    def apply(self, op: str, operands: Sequence[Node], attributes: Mapping[str, Any]) -> Node:
        if changes_nothing(op, operands, attributes):
            return operands[0]
        if (value := self._folder.value(op, operands, attributes)) is not None:
            node = self.constant(value)
        else:
            node = self.note(self.builder.apply(op, operands, "", **attributes), op.rpartition(".")[2])
        for trail in self._trails:
            trail[node] = Step(op, operands, attributes)
        return node

    def constant(self, value: Array) -> Node:
        return self.note(self.builder.constant("", value), "constant")

    def note(self, node: Node, step: str) -> Node:
        self.labels[node] = f"{self.op_name}.{step}"
        if node.type.dtype in FLOATS and node.op != STOP_GRADIENT and not self.learning.isdisjoint(node.operands):
            self.learning.add(node)
        return node

    def detached(self, x: Node) -> Node:
        return self(STOP_GRADIENT, x) if x in self.learning else x

    @contextmanager
    def traced(self) -> Iterator[dict[Node, Step]]:
        """How each node is made meanwhile, even one that is folded."""
        self._trails.append({})
        yield self._trails[-1]
        self._trails.pop()

    def finish(self, results: Sequence[Node]) -> Graph:
        """All the inputs, and whatever the results need. A stored tensor stands just before its first reader."""
        outputs: list[Node] = []
        self.builder.scope = ()
        for node in results:
            if node in outputs or node.role != "activation":  # it has another name to keep
                node = self.builder.apply("reshape", [node], "", shape=node.type.shape)
                self.labels[node] = "output"
            outputs.append(node)
        needed = remove_dead_code(self.builder.finish(outputs), keep=set()).nodes
        made = (node for node in needed if node.role in ("input", "activation"))
        nodes = tuple(dict.fromkeys(each for node in made for each in (*node.operands, node)))
        names = Names(name for node in nodes if node not in self.labels for name in (node.name, *node.aliases))
        for node in sorted(nodes, key=lambda node: node.role == "constant"):
            if node in self.labels:
                node.name = names.claim(".".join((*node.scope, self.labels[node])))
        return Graph(nodes, tuple(outputs))
