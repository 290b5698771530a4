"""Adds a script's tensors to the graph, and names them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from axiscope.errors import AxiscopeError
from axiscope.frontends.lowering.emit import Emit
from axiscope.frontends.script.signatures import convert, describe
from axiscope.ir.builder import GraphBuilder
from axiscope.ir.graph import Annotation, Node
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.placement import Placement
from axiscope.ir.types import DTYPES, FLOATS, MAX_RANK, Array, TensorType, integer_range

MAX_MESHES = 1024
# What stands for an `R.Object`, which holds nothing that can be split.
OBJECT = TensorType((0,), "uint8")


@dataclass(frozen=True)
class TargetName:
    kind: str
    index: int

    def __str__(self) -> str:
        return f"{self.kind}:{self.index}" if self.index or self.kind not in ("llvm", "blas") else self.kind


class Emitter(Emit):
    """A new node is called after the variable being assigned, as `y.matmul`, until a variable takes it.

    No variable has a dot in its name, so these names never displace one.
    """

    def __init__(self) -> None:
        self.builder = GraphBuilder()
        self.meshes: list[DeviceMesh] = []
        self.annotations: dict[Node, Annotation] = {}
        self.vdevices: list[TargetName] = []
        self.targets: dict[Node, str] = {}
        self.named: set[Node] = set()
        self.terms: dict[Node, Annotation] = {}  # sums over devices, which the script has yet to all-reduce
        self.finished: set[Node] = set()  # the all-reduces of those
        self.variable = "result"
        self._assignments: dict[str, int] = {}

    def apply(self, op: str, operands: Sequence[Node], attributes: Mapping[str, Any]) -> Node:
        if len(attributes.get("shape", ())) > MAX_RANK:
            raise AxiscopeError(f"A tensor has at most {MAX_RANK} axes.")
        return self.builder.apply(op, operands, f"{self.variable}.{op.removeprefix('nn.')}", **attributes)

    def constant(self, value: Array) -> Node:
        return self.builder.constant(f"{self.variable}.const", value)

    def cast(self, x: Node, dtype: str | None) -> Node:
        """TVM has several ways to ask for no conversion."""
        return super().cast(x, dtype) if dtype and dtype != "void" else x

    def opaque(self, result: TensorType, function: str, arguments: tuple[Any, ...]) -> Node:
        given = [self.constant(item) if isinstance(item, np.ndarray) else item for item in leaves(arguments)]
        operands = [item for item in given if isinstance(item, Node)]
        node = self.builder.opaque(result, operands, f"{self.variable}.call", function)
        literals = [item for item in given if not isinstance(item, Node)]
        if literals := [convert(item, [str, float, type(None)], "An argument") for item in literals]:
            words = tuple(item if type(item) is int else str(item) for item in literals)
            node.attributes = {**node.attributes, "arguments": words}
        return node

    def name(self, node: Node, name: str) -> Node:
        """Give a variable its node. One that belongs to another variable is copied first."""
        if node in self.named:
            node = self("annotate_sharding", node)
        count = self._assignments[name] = self._assignments.get(name, 0) + 1
        if node.name != name:
            node.name = self.builder.claim(name if count == 1 else f"{name}.{count}")
        self.named.add(node)
        return node

    def add_meshes(self, *meshes: DeviceMesh) -> None:
        self.meshes += meshes
        if len(self.meshes) > MAX_MESHES:
            raise AxiscopeError(f"The script passes the limit of {MAX_MESHES:,} meshes.")

    def annotation(self, device_mesh: Any, placement: str) -> Annotation:
        if isinstance(device_mesh, DeviceMesh):
            if device_mesh not in self.meshes:
                self.add_meshes(device_mesh)
            index = self.meshes.index(device_mesh)
        else:
            digits = "".join(convert(device_mesh, [str], "A mesh").split()).removeprefix("mesh[").removesuffix("]")
            if not (digits.isdecimal() and len(digits) < 6 and "[" in device_mesh):
                raise AxiscopeError(f'{describe(device_mesh)} is not a mesh. Write "mesh[0]", "mesh[1]" and so on.')
            index = int(digits)
        return Annotation(Placement.parse(placement), index, self.builder.span)

    def annotate(self, node: Node, annotation: Annotation) -> Node:
        earlier = self.annotations.setdefault(node, annotation)
        if (earlier.placement, earlier.mesh) != (annotation.placement, annotation.mesh):
            raise AxiscopeError(
                f"This is declared `{annotation.placement}` on mesh[{annotation.mesh}], but it is "
                f"`{earlier.placement}` on mesh[{earlier.mesh}]. Use `R.dist.redistribute` to move it."
            )
        return node

    def locate(self, node: Node, target: str) -> Node:
        if self.targets.setdefault(node, target) != target:
            raise AxiscopeError(f"This is declared on {target}, but it is on {self.targets[node]}. Use `R.to_vdevice`.")
        return node


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def array_of(value: Any, dtype: str) -> Array:
    """A number or nested tuples of numbers, none of which may change as it becomes an integer."""
    TensorType((), dtype).checked()
    low, high = (0, 0) if dtype in FLOATS else integer_range(dtype)
    for number in leaves(value):
        if not isinstance(number, int | float):
            raise AxiscopeError(f"A constant is made of numbers, not of {describe(number)}.")
        if dtype not in FLOATS and not (low <= number <= high and number % 1 == 0):
            raise AxiscopeError(f"{number} is not a value of {dtype}.")
    try:
        with np.errstate(over="ignore"):
            return np.array(value, "float64" if dtype in FLOATS else dtype).astype(DTYPES[dtype])
    except ValueError:
        raise AxiscopeError("The rows of a constant must be of one length.") from None
