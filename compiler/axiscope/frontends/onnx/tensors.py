"""The graph as it grows: ONNX's tensors by name, folded as they are read, and at the end the names that users see."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto

from axiscope.errors import AxiscopeError
from axiscope.frontends.onnx.files import ModelFile
from axiscope.frontends.onnx.names import FORMER_LABELS, Scope, is_generated
from axiscope.frontends.onnx.storage import NARROW, DataFiles, type_of
from axiscope.ir.builder import GraphBuilder
from axiscope.ir.graph import Graph, Node
from axiscope.ir.names import Names
from axiscope.ir.packing import Packing
from axiscope.ir.types import FLOATS, Array, TensorType
from axiscope.ops.registry import expect
from axiscope.passes.dead_code import remove_dead_code
from axiscope.passes.folding import SHAPE_ELEMENTS, ConstantFolder, changes_nothing

SEQUENCE = "sequence"  # the op of a node that is in no graph, and stands for the list of its operands
_MAX_CONSTANT_ELEMENTS = 1 << 24


class Tensors:
    def __init__(self, file: ModelFile, data: DataFiles) -> None:
        self.builder = GraphBuilder()
        self.initializers = {tensor.name: tensor for tensor in file.model.graph.initializer}
        self.stored: dict[Node, Callable[[], Array]] = {}
        # For each tensor, the last part of the name that it gets from its scope.
        self.labels: dict[Node, str] = {}
        self.stored_as: dict[Node, Node] = {}
        self.narrow: dict[Node, tuple[int, int]] = {}  # the range of each tensor of 4-bit elements
        self._uses: dict[Node, dict[Scope, str]] = {}  # a weight's label in each scope that reads it
        self._by_name: dict[str, Node] = {}
        self._first_names: dict[str, str] = {}
        self._file, self._data = file, data
        self._near: set[Node] = set()  # the weights that are quick to read
        self._folder = ConstantFolder()

    def define(self, name: str, node: Node) -> None:
        if self._by_name.setdefault(name, node) is not node:
            raise AxiscopeError(f"the tensor `{name}` is defined twice")

    def lookup(self, name: str) -> Node:
        """The tensor of this ONNX name. An initializer joins the graph when it is first asked for."""
        if name not in self._by_name:
            if name not in self.initializers:
                raise AxiscopeError(f"nothing before it makes the tensor `{name}`")
            self._by_name[name] = self.stored_tensor(self.initializers[name], is_initializer=True)
        return self._by_name[name]

    def share(self, name: str, tensor: TensorProto) -> None:
        """Name an initializer of a subgraph, which may be written out many times."""
        first = self._first_names.setdefault(tensor.name, name)
        self.initializers[name] = tensor
        if first != name and self.initializers[first] == tensor:
            self._by_name[name] = self.lookup(first)

    def stored_tensor(self, tensor: TensorProto, is_initializer: bool) -> Node:
        """A weight or a constant. A constant is read now, so it is far away only if it could be a shape."""
        type = type_of(tensor)
        is_far = tensor.data_location == TensorProto.EXTERNAL and not self._data.is_cheap
        if is_initializer and type.dtype in FLOATS:
            limit = 1
        elif is_far or (is_initializer and type.dtype in ("int8", "uint8")):  # 8 bits are a quantized weight
            limit = SHAPE_ELEMENTS
        else:
            limit = _MAX_CONSTANT_ELEMENTS if is_initializer else type.size
        if type.size <= limit:
            node = self.builder.constant("", np.array(self.reader(tensor)()))
        else:
            node = self.builder.parameter("", type, "weight")
            self.stored[node] = self.reader(tensor)
            self._near.update(() if is_far else [node])
        if tensor.data_type in NARROW:
            self.narrow[node] = NARROW[tensor.data_type][1]
            node.packing = Packing("int4", (0,) * type.rank, 0, 32) if node.role == "weight" else None
        return node

    def reader(self, tensor: TensorProto) -> Callable[[], Array]:
        """Any tensor of a model may lie in external data, that of an attribute too."""
        return (self._data if tensor.data_location == TensorProto.EXTERNAL else self._file).reader(tensor)

    def note_use(self, weight: Node, label: str) -> None:
        """The first use of a weight gives it its scope and its label."""
        if weight not in self._uses:
            weight.scope, self.labels[weight] = self.builder.scope, label
        self._uses.setdefault(weight, {}).setdefault(self.builder.scope, label)

    def small_value(self, node: Node) -> Array | None:
        """What a tensor holds, if it could decide a shape and is at hand."""
        if node.type.size > SHAPE_ELEMENTS:
            return None
        return self.stored[node]() if node in self._near else node.attributes.get("value")

    def apply(self, op: str, operands: Sequence[Node], attributes: Mapping[str, Any]) -> Node:
        """The result of an op: its operand if it does nothing, and a constant if it is small and can be known now."""
        if changes_nothing(op, operands, attributes):
            return operands[0]
        if (value := self._folder.value(op, operands, attributes)) is not None:
            return self.builder.constant("", value)
        result = self.builder.apply(op, operands, "", **attributes)
        if op == "permute_dims" and (packing := operands[0].packing):
            result.packing = packing.permuted(attributes["axes"])
        return result

    def finish(self, output_names: Sequence[str]) -> Graph:
        """The graph of all inputs and whatever the outputs need, with its tensors named."""
        outputs: dict[str, Node] = {}
        taken: set[Node] = set()
        for name in dict.fromkeys(output_names):
            node = self.lookup(name)
            expect(node.op != SEQUENCE, f"`{name}` is not a tensor")
            expect(node not in self.narrow, f"`{name}` has 4-bit elements, which only the quantisation ops take")
            is_the_input = node.role == "input" and node.name == name
            if node in taken or not (node.role == "activation" or is_the_input):
                # It has another name to keep, so the output is a copy.
                node = self._by_name[name] = self.builder.apply("reshape", [node], "", shape=node.type.shape)
            outputs[name] = node
            taken.add(node)
        # Now, so that a tensor which nothing needs takes no name from another.
        nodes = self._unmerged(remove_dead_code(self.builder.finish([*outputs.values()]), keep=set()).nodes)
        self._name(nodes, {node: name for name, node in outputs.items()})
        return Graph(tuple(nodes), tuple(outputs[name] for name in output_names))

    def _unmerged(self, nodes: Sequence[Node]) -> list[Node]:
        """`nodes`, with a vector of its own for each module that reads one.

        PyTorch's dynamo exporter stores equal biases and norm weights once. As one tensor, such a vector would carry a
        split between layers that have nothing in common. A matrix that two modules read is tied, and stays so.
        """
        readers: dict[Node, dict[Scope, list[Node]]] = defaultdict(dict)
        for node in nodes:
            for operand in node.operands:
                if node.scope in self._uses.get(operand, ()) and node.scope and _is_vector(operand.type):
                    readers[operand].setdefault(node.scope, []).append(node)
        modules = {node: name.rpartition(".")[0] for name, node in self._by_name.items() if name in self.initializers}
        before: dict[Node, list[Node]] = defaultdict(list)
        for weight, by_scope in readers.items():
            if len(by_scope) > 1:
                weight.scope = min(by_scope, key=lambda scope: ".".join(scope) != modules.get(weight))
                for scope in (scope for scope in by_scope if scope != weight.scope):
                    copy = replace(weight, scope=scope)
                    self.stored[copy], self.stored_as[copy] = self.stored[weight], weight
                    self.labels[copy] = self._uses[weight][scope]
                    before[by_scope[scope][0]].append(copy)
                    for reader in by_scope[scope]:
                        reader.operands = tuple(copy if operand is weight else operand for operand in reader.operands)
        return [each for node in nodes for each in (*before.get(node, ()), node)]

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
            former = (".".join((*node.scope, label)) for label in FORMER_LABELS.get(self.labels.get(node, ""), ()))
            node.aliases = (*(name for name in originals[node] if name != node.name), *map(names.claim, former))

    def _keeps(self, node: Node, original: str) -> bool:
        """Whether the file's name for a tensor says more than one made from its scope would."""
        if node.role == "input" or (node.role == "weight" and not node.scope):
            return True
        return not is_generated(original) and (original in self.initializers or not node.scope)


def _is_vector(type: TensorType) -> bool:
    return type.dtype in FLOATS and type.size in type.shape
