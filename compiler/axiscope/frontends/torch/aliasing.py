"""PyTorch's tensors, which share memory and change in place, over nodes, which do neither.

A view is worked out again when its base has changed. A write to a view becomes a new value of its base.
"""

from collections.abc import Callable, Mapping

import numpy as np

from axiscope.errors import AxiscopeError
from axiscope.frontends.lowering.scatters import scatter_slice
from axiscope.frontends.lowering.shapes import permuted, reshaped
from axiscope.frontends.torch.document import Declared
from axiscope.frontends.torch.growing import GrowingGraph, Step
from axiscope.ir.graph import Node
from axiscope.ops.elementwise import STOP_GRADIENT


class Tensor:
    def __init__(self, node: Node, declared: Declared) -> None:
        self._node, self.declared = node, declared

    def read(self) -> Node:
        return self._node

    def write(self, node: Node) -> None:
        self._node = node


class View(Tensor):
    def __init__(
        self, node: Node, declared: Declared, base: Tensor, replay: Callable[[Node], Node], graph: GrowingGraph
    ) -> None:
        super().__init__(node, declared)
        self._base, self._seen, self._replay, self._graph = base, base.read(), replay, graph

    def read(self) -> Node:
        if (base := self._base.read()) is not self._seen:
            self._seen, self._node = base, self._replay(base)
        return self._node

    def write(self, node: Node) -> None:
        base = self._base.read()
        with self._graph.traced() as trail:
            view = self._replay(base)
        self._base.write(written_back(self._graph, trail, view, base, node))
        self._seen, self._node = self._base.read(), node


def written_back(graph: GrowingGraph, trail: Mapping[Node, Step], view: Node, base: Node, value: Node) -> Node:
    """What `base` would be if `view`, which the `trail` made from it, held `value`."""
    while view is not base:
        value = _undone(graph, trail.get(view), value)
        view = trail[view].operands[0]
    return value


def _undone(graph: GrowingGraph, step: Step | None, value: Node) -> Node:
    """The step's operand, if its result were `value`."""
    match step:
        case Step("reshape", [source], _):
            return reshaped(graph, value, source.type.shape)
        case Step("permute_dims", _, {"axes": axes}):
            return permuted(graph, value, np.argsort([axis % len(axes) for axis in axes]).tolist())
        case Step("strided_slice", [source], {"axes": [axis], "begin": [begin], "end": [end], "strides": [stride]}):
            return scatter_slice(graph, source, value, axis, slice(begin, end, stride))
        case Step(op, _, _) if op == STOP_GRADIENT:
            return value
    raise AxiscopeError(
        "it writes through a view that is not a slice, a reshape or a transpose. Call `run_decompositions()` on the "
        "export before you save it"
    )


def shares_memory(op: str, base: Declared, result: Declared) -> bool:
    """Some ops give a view only where the strides allow one, and a copy otherwise."""
    if op in ("reshape", "reshape_as", "flatten", "ravel"):
        itemless = np.lib.stride_tricks.as_strided(np.empty(0, "bool"), base.shape, base.strides)
        try:
            itemless.reshape(result.shape, copy=False)
        except ValueError:
            return False
    return base == result or op not in ("contiguous", "to", "type_as")
