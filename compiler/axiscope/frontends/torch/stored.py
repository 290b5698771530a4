"""The parameters, buffers and constants of an export, under their PyTorch names."""

import zlib
from collections.abc import Callable
from functools import partial

import numpy as np

from axiscope.frontends.torch.aliasing import Tensor
from axiscope.frontends.torch.archive import DAMAGED, Archive
from axiscope.frontends.torch.document import Declared, StoredInput
from axiscope.frontends.torch.growing import GrowingGraph
from axiscope.frontends.torch.nodes import type_of
from axiscope.frontends.torch.symbols import Symbols
from axiscope.ir.graph import Node
from axiscope.ir.layers import scope_of_module
from axiscope.ir.types import DTYPES, FLOATS, Array, TensorType
from axiscope.ops.registry import expect

MAX_CONSTANT_ELEMENTS = 1 << 24


class StoredTensors:
    def __init__(self, archive: Archive, graph: GrowingGraph) -> None:
        self._archive, self._graph = archive, graph
        self.readers: dict[Node, Callable[[], Array]] = {}
        self.made_up: set[Node] = set()  # the file has no values for them
        self._first: dict[object, tuple[Tensor, Node]] = {}

    def tensor(self, spec: StoredInput, used_as: Declared) -> Tensor:
        """Tied parameters are one weight, which has the first one's name and the others' as aliases."""
        payload = self._archive.payload(spec.name)
        expect(payload.tensor_meta, DAMAGED)
        assert payload.tensor_meta
        declared = Symbols({}).declared(payload.tensor_meta)
        expect(type_of(declared) == type_of(used_as), f"the graph and the data disagree on its shape. {DAMAGED}")
        read = self._archive.reader(payload, declared)
        place = (payload.path_name, declared) if read else self._archive.remarks.tied.get(spec.name, spec.name)
        if place in self._first:
            tensor, node = self._first[place]
            node.aliases += (spec.name,)
            return tensor
        self._graph.builder.scope = scope_of_module(spec.name.rpartition(".")[0])
        node = self._node(spec, type_of(declared).checked(), read)
        if node.role == "weight":
            node.is_buffer = not (spec.parameter_name and payload.tensor_meta.requires_grad)
            self._graph.learning.update([node] * node.can_learn)
        self._first[place] = Tensor(node, used_as), node
        return self._first[place][0]

    def _node(self, spec: StoredInput, type: TensorType, read: Callable[[], Array] | None) -> Node:
        """Positions and masks are constants, so that what follows from them is known while planning."""
        is_weight = type.dtype in ("int8", "uint8", *FLOATS) and not spec.tensor_constant_name
        if read and not is_weight and type.size <= MAX_CONSTANT_ELEMENTS:
            return self._graph.builder.constant(spec.name, np.array(read(), order="C"))
        node = self._graph.builder.parameter(spec.name, type, "weight")
        self.readers[node] = read or partial(_made_up, spec.name, type)
        self.made_up.update([node] * (not read))
        return node


def _made_up(name: str, type: TensorType) -> Array:
    """Seeded by the name. A vector may be a variance, so it is positive, and an integer may be an index."""
    if type.dtype not in FLOATS:
        return np.full(type.shape, type.dtype == "bool", DTYPES[type.dtype])
    values = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(type.shape, np.float32)
    if type.rank > 1:
        values *= (type.size / max(type.shape[0], 1) or 1) ** -0.5
    else:
        values = np.asarray(0.1 * values if name.endswith("bias") else np.exp(0.1 * values))
    return values.astype(DTYPES[type.dtype], copy=False)
