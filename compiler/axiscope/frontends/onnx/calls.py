"""One ONNX node as its converter sees it, and the table of converters."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from axiscope.errors import AxiscopeError
from axiscope.frontends.lowering.emit import Emit
from axiscope.frontends.onnx.tensors import Tensors
from axiscope.ir.graph import Node
from axiscope.ir.types import INTEGERS, Array, Shape
from axiscope.ops.registry import expect
from axiscope.passes.folding import SHAPE_ELEMENTS


class DependsOnDataError(AxiscopeError):
    """A result's shape cannot be known before the run."""


class NodeCall(Emit):
    """A node that fits its schema. An attribute that its converter never asks for stays in `unread`, and is refused."""

    def __init__(self, node: onnx.NodeProto, opset: int, inputs: Sequence[Node | None], tensors: Tensors) -> None:
        self.op_type: str = node.op_type
        self.opset = opset
        self.output_count = len(node.output)
        self.inputs = [operand for operand in inputs if operand is not None]
        self.unread = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        self.made: set[Node] = set()
        self._by_position = dict(enumerate(inputs))
        self._tensors = tensors

    def optional(self, position: int) -> Node | None:
        return self._by_position.get(position)

    def attribute(self, name: str, default: Any = None) -> Any:
        """An attribute's value, with text decoded and lists as tuples. Each can be asked for once."""
        value = self.unread.pop(name, default)
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return tuple(value) if isinstance(value, list) else value

    def choice(self, name: str, default: Any, *others: Any) -> Any:
        """An attribute of which only these values are implemented."""
        value = self.attribute(name, default)
        expect(value in (default, *others), f"`{name}` = {value!r} is not supported")
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.choice(name, default, not default))

    def known(self, position: int, meaning: str) -> Array | None:
        """The value of an input that decides a shape, or None if the input is left out."""
        node = self.optional(position)
        if node is None:
            return None
        if node in self._tensors.stored and node.type.size <= SHAPE_ELEMENTS:  # such as the scales of a `Resize`
            return np.array(self._tensors.stored[node]())
        if node.role != "constant":
            raise DependsOnDataError(f"its `{meaning}` must follow from shapes and constants, but it depends on data")
        return np.asarray(node.attributes["value"])

    def number(self, position: int, meaning: str, default: int = 0) -> Any:
        value = self.known(position, meaning)
        expect(value is None or value.size == 1, f"its `{meaning}` must be one number")
        return default if value is None else value.item()

    def integer(self, position: int, meaning: str, default: int = 0) -> int:
        value = self.number(position, meaning, default)
        expect(isinstance(value, int), f"its `{meaning}` must be an integer")
        return int(value)

    def integers(self, position: int, name: str) -> Shape | None:
        """A list that is an attribute in older opsets and an input in newer ones. None if it is left out."""
        if name in self.unread:
            return tuple(self.attribute(name))
        value = self.known(position, name)
        expect(value is None or value.dtype.name in INTEGERS, f"its `{name}` must be integers")
        return None if value is None else tuple(value.ravel().tolist())

    def constant(self, value: Array) -> Node:
        return self._note(self._tensors.builder.constant("", value), "constant")

    def stored(self, tensor: onnx.TensorProto) -> Node:
        """The tensor of an attribute. It is a constant, unless reading it now would mean a download."""
        return self._note(self._tensors.stored_tensor(tensor, is_initializer=False), "constant")

    def read(self, tensor: onnx.TensorProto) -> Array:
        return self._tensors.reader(tensor)()

    def apply(self, op: str, operands: Sequence[Node], attributes: Mapping[str, Any]) -> Node:
        result = self._tensors.apply(op, operands, attributes)
        return result if result in operands else self._note(result, op.removeprefix("nn."))

    def _note(self, node: Node, step: str) -> Node:
        self.made.add(node)
        self._tensors.labels[node] = f"{self.op_type.lower()}.{step}"
        return node


# A converter gives the node's first output, or a list of its leading outputs.
Converter = Callable[[NodeCall], Node | list[Node]]
CONVERTERS: dict[str, Converter] = {}


def converts(*op_types: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        return converter

    return register
