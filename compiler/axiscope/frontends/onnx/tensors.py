"""The graph as it grows: ONNX's tensors by name, constant folding, and at the end the names that users see."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from axiscope.errors import AxiscopeError
from axiscope.frontends.builder import GraphBuilder
from axiscope.frontends.onnx.files import ModelFile
from axiscope.frontends.onnx.names import is_generated
from axiscope.frontends.onnx.storage import DataFiles, type_of
from axiscope.ir.graph import Graph, Node
from axiscope.ir.names import Names
from axiscope.ir.types import FLOATS, Array, TensorType
from axiscope.ops import form_of
from axiscope.ops.reference import evaluate_op

MAX_FOLDED_ELEMENTS = 1 << 20
# Once this much has been folded in all, only results as small as a shape still are.
MAX_FOLDED_BYTES = 1 << 28
MAX_FOLDING_STEPS = 1 << 31  # elements visited, in all
_SHAPE_ELEMENTS = 64
_MAX_CONSTANT_ELEMENTS = 1 << 24
# Their references pad the data first, which can take far more memory than the result does.
_NEVER_FOLDED = ("nn.conv", "nn.max_pool", "nn.avg_pool")
# These change nothing if their result has the type of their only operand.
_VANISHING = ("astype", "broadcast_to", "concat", "reshape", "tile")


class Tensors:
    def __init__(self, file: ModelFile, data: DataFiles) -> None:
        self.builder = GraphBuilder()
        self.initializers = {tensor.name: tensor for tensor in file.model.graph.initializer}
        self.stored: dict[Node, Callable[[], Array]] = {}
        # For each tensor, the last part of the name that it gets from its scope.
        self.labels: dict[Node, str] = {}
        self._by_name: dict[str, Node] = {}
        self._file, self._data = file, data
        self._near: set[Node] = set()  # the weights that are quick to read
        self._folded_bytes = self._folding_steps = 0

    def define(self, name: str, node: Node) -> None:
        if self._by_name.setdefault(name, node) is not node:
            raise AxiscopeError(f"the tensor `{name}` is defined twice")

    def lookup(self, name: str) -> Node:
        """The tensor of this ONNX name. An initializer joins the graph when it is first asked for."""
        if name not in self._by_name:
            if name not in self.initializers:
                raise AxiscopeError(f"nothing before it makes the tensor `{name}`")
            tensor = self.initializers[name]
            type, external = type_of(tensor), tensor.data_location == TensorProto.EXTERNAL
            read = self._data.reader(tensor) if external else self._file.reader(tensor)
            # A constant is read now, so it is no quantized weight, and is far away only if it could be a shape.
            is_far = external and not self._data.is_cheap
            limit = _SHAPE_ELEMENTS if is_far or type.dtype in ("int8", "uint8") else _MAX_CONSTANT_ELEMENTS
            if type.size > (1 if type.dtype in FLOATS else limit):
                self._by_name[name] = self.builder.parameter("", type, "weight")
                self.stored[self._by_name[name]] = read
                if not is_far:
                    self._near.add(self._by_name[name])
            else:
                self._by_name[name] = self.builder.constant("", np.array(read()))
        return self._by_name[name]

    def small_value(self, node: Node) -> Array | None:
        """What a tensor holds, if it could decide a shape and is at hand. The scales of a `Resize` are a weight."""
        if node.type.size > _SHAPE_ELEMENTS:
            return None
        return self.stored[node]() if node in self._near else node.attributes.get("value")

    def apply(self, op: str, operands: Sequence[Node], attributes: Mapping[str, Any]) -> Node:
        """The result of an op: its operand if it does nothing, and a constant if it is small and can be known now."""
        form = form_of(op, tuple(operand.type for operand in operands), attributes)
        result = form.result
        if op in _VANISHING and [operand.type for operand in operands] == [result]:
            return operands[0]
        if op in _NEVER_FOLDED or not self._affords(result) or any(node.role != "constant" for node in operands):
            return self.builder.apply(op, operands, "", **attributes)
        steps = max([result.size, *(type.size for type in form.operands if form.reductions)])
        steps = result.size * form.operands[0].shape[-1] if op == "matmul" else steps
        if self._folding_steps + steps > MAX_FOLDING_STEPS and steps > _SHAPE_ELEMENTS:
            if result.size > _SHAPE_ELEMENTS:  # no shape needs it, so a kernel can compute it
                return self.builder.apply(op, operands, "", **attributes)
            raise AxiscopeError(f"folding the model's constants passes the limit of {MAX_FOLDING_STEPS:,} steps")
        self._folding_steps += steps
        self._folded_bytes += result.bytes
        return self.builder.constant("", evaluate_op(op, [node.attributes["value"] for node in operands], attributes))

    def _affords(self, result: TensorType) -> bool:
        return result.size <= (MAX_FOLDED_ELEMENTS if self._folded_bytes < MAX_FOLDED_BYTES else _SHAPE_ELEMENTS)

    def finish(self, output_names: Sequence[str]) -> Graph:
        """The graph of all inputs and whatever the outputs need, with its tensors named."""
        outputs: dict[str, Node] = {}
        taken: set[Node] = set()
        for name in dict.fromkeys(output_names):
            node = self.lookup(name)
            is_the_input = node.role == "input" and node.name == name
            if node in taken or not (node.role == "activation" or is_the_input):
                # It has another name to keep, so the output is a copy.
                node = self._by_name[name] = self.builder.apply("reshape", [node], "", shape=node.type.shape)
            outputs[name] = node
            taken.add(node)
        live = set(taken)
        for node in reversed(self.builder.nodes):
            if node in live or node.role == "input":
                live.update((node, *node.operands))
        nodes = [node for node in self.builder.nodes if node in live]
        self._name(nodes, {node: name for name, node in outputs.items()})
        return Graph(tuple(nodes), tuple(outputs[name] for name in output_names))

    def by_file_name(self, graph: Graph) -> dict[str, Node]:
        """The tensors of the finished graph by their ONNX names. Some have several, and a step inside an op none."""
        return {name: node for name, node in self._by_name.items() if node in graph.consumers}

    def _name(self, nodes: Sequence[Node], outputs: Mapping[Node, str]) -> None:
        originals: dict[Node, list[str]] = defaultdict(list)
        for name, node in self._by_name.items():
            originals[node].append(name)
        names = Names()
        for node in nodes:  # so that no new name is another tensor's alias
            for name in originals[node]:
                names.claim(name)
        for node in sorted(nodes, key=lambda node: node.role == "constant"):
            original = next(iter(originals[node]), None)
            if node in outputs:
                node.name = outputs[node]
            elif original is not None and self._keeps(node, original):
                node.name = original
            else:
                node.name = names.claim(".".join((*node.scope, self.labels.get(node, node.op))))
            node.aliases = tuple(name for name in originals[node] if name != node.name)

    def _keeps(self, node: Node, original: str) -> bool:
        """Whether the file's name for a tensor says more than one made from its scope would."""
        if node.role == "input" or (node.role == "weight" and not node.scope):
            return True
        return not is_generated(original) and (original in self.initializers or not node.scope)
