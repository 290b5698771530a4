"""One ONNX node as its converter sees it, and the table of converters."""

from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, TypeVar

import numpy as np
import onnx

from axiscope.errors import AxiscopeError
from axiscope.frontends.lowering.emit import Emit
from axiscope.frontends.onnx.tensors import Tensors
from axiscope.ir.graph import Node
from axiscope.ir.types import INTEGERS, Array, Shape
from axiscope.ops.registry import expect
from axiscope.passes.folding import SHAPE_ELEMENTS

MICROSOFT = "com.microsoft"


class UnsupportedError(AxiscopeError):
    """A valid node that cannot be computed, as when its shape depends on data. It may still be planned as opaque."""


class NodeCall(Emit):
    """A node as it was given. An attribute that its converter never asks for stays in `unread`, and is refused.

    A standard op fits its schema. ONNX has none for the others, so their inputs and attributes are checked here.
    """

    def __init__(
        self, node: onnx.NodeProto, opset: int, inputs: Sequence[Node | None], wanted: Set[int], tensors: Tensors
    ) -> None:
        self.op_type: str = node.op_type
        self.opset = opset
        self.output_count, self.wanted = len(node.output), wanted  # the outputs that something reads
        self.inputs = [operand for operand in inputs if operand is not None]
        self.unread = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        self.made: set[Node] = set()
        self.is_standard = node.domain != MICROSOFT
        self._by_position = dict(enumerate(inputs))
        self._tensors = tensors

    def optional(self, position: int) -> Node | None:
        return self._by_position.get(position)

    def required(self, position: int) -> Node:
        if (node := self.optional(position)) is None:
            raise AxiscopeError(f"its input {position} is missing")
        return node

    def takes(self, required: int, most: int) -> list[Node]:
        """The first few inputs, which must be there. None after the first `most` is implemented."""
        for position, node in self._by_position.items():
            support(position < most or not node, f"its input {position} is not supported")
        return list(map(self.required, range(required)))

    def attribute(self, name: str, default: Any = None) -> Any:
        """An attribute's value, with text decoded and lists as tuples. Each can be asked for once."""
        value = self.unread.pop(name, default)
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        value = tuple(value) if isinstance(value, list) else value
        expect(self.is_standard or default is None or _is_like(value, default), f"its `{name}` has the wrong type")
        return value

    def floats(self, name: str) -> tuple[float, ...]:
        return tuple(self.attribute(name, (0.0,))) if name in self.unread else ()

    def choice(self, name: str, default: Any, *others: Any) -> Any:
        """An attribute of which only these values are implemented."""
        value = self.attribute(name, default)
        self.implements(value in (default, *others), f"`{name}` = {value!r:.80} is not supported")
        return value

    def implements(self, condition: object, problem: str) -> None:
        """What a standard op lacks is a mistake in the file. Another op may just be newer than its converter."""
        (expect if self.is_standard else support)(condition, problem)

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
            raise UnsupportedError(f"its `{meaning}` must follow from shapes and constants, but it depends on data")
        return np.asarray(node.attributes["value"])

    def number(self, position: int, meaning: str, default: int = 0) -> Any:
        if meaning in self.unread:  # as in older opsets
            return self.attribute(meaning)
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

    def narrowed(self, node: Node, limits: tuple[int, int] | None) -> Node:
        self._tensors.narrow.update({node: limits} if limits else {})
        return node

    def limits(self, node: Node) -> tuple[int, int] | None:
        """The range of a tensor's elements, if they are narrower than its type."""
        return self._tensors.narrow.get(node)

    def read(self, tensor: onnx.TensorProto) -> Array:
        return self._tensors.reader(tensor)()

    def apply(self, op: str, operands: Sequence[Node], attributes: Mapping[str, Any]) -> Node:
        result = self._tensors.apply(op, operands, attributes)
        return result if result in operands else self._note(result, op.removeprefix("nn."))

    def _note(self, node: Node, step: str) -> Node:
        self.made.add(node)
        self._tensors.labels[node] = f"{self.op_type.lower()}.{step}"
        return node


def support(condition: object, problem: str) -> None:
    if not condition:
        raise UnsupportedError(problem)


def _is_like(value: Any, default: Any) -> bool:
    if isinstance(default, tuple):
        return isinstance(value, tuple) and all(type(item) is type(default[0] if default else 0) for item in value)
    return isinstance(value, int if isinstance(default, int) else type(default))


# A converter gives the node's first output, or a list of its leading outputs, with None for one that it lacks.
Converter = Callable[[NodeCall], Node | Sequence[Node | None]]
Function = TypeVar("Function", bound=Converter)
CONVERTERS: dict[str, Converter] = {}


def converts(*op_types: str, domain: str = "") -> Callable[[Function], Function]:
    def register(converter: Function) -> Function:
        CONVERTERS.update({f"{domain}.{op_type}".removeprefix("."): converter for op_type in op_types})
        return converter

    return register
