"""Opens ONNX files. The weights inside one stay on disk until they are asked for."""

import mmap
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import GraphProto, ModelProto, TensorProto

from axiscope.errors import AxiscopeError
from axiscope.frontends.files import file_version, kept_while_unchanged, mapped, unchanged
from axiscope.frontends.kinds import START_BYTES, kind_of, refuse_other_kinds
from axiscope.frontends.onnx.storage import TRUNCATED, as_declared, decode, stored_type
from axiscope.ir.types import Array

MAX_FILE_BYTES = 2**31  # Protocol Buffers' own limit
_LARGE_BYTES = 1 << 12
_MAX_FIELDS = 1 << 20


class ModelFile:
    """A parsed model, without the data of its large initializers. It is shared between callers, so never change it."""

    def __init__(self, file: IO[bytes], reopen: Callable[[], Path | IO[bytes]]) -> None:
        self.model = ModelProto()
        self._places: dict[str, tuple[TensorProto, int, int]] = {}
        self._reopen = reopen
        if not (size := file.seek(0, 2)):
            raise AxiscopeError("The file is empty.")
        if size >= MAX_FILE_BYTES:
            raise AxiscopeError("The file passes the limit of 2 GiB that the ONNX format has.")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            try:
                for graph_place in _merge_all_but(self.model, ModelProto.GRAPH_FIELD_NUMBER, content, 0, size):
                    self._read_graph(content, *graph_place)
            except (DecodeError, IndexError):
                raise _unreadable(content[:START_BYTES]) from None
            # A file cut between two fields still parses, and text that is not UTF-8 comes back as bytes.
            whole = self.model.graph.output and self.model.opset_import
            if not (whole and all(isinstance(name, str) for name in _names_in(self.model))):
                raise _unreadable(content[:START_BYTES])

    def _read_graph(self, content: mmap.mmap, start: int, end: int) -> None:
        graph = self.model.graph
        for place in _merge_all_but(graph, GraphProto.INITIALIZER_FIELD_NUMBER, content, start, end):
            tensor = graph.initializer.add()
            raw = list(_merge_all_but(tensor, TensorProto.RAW_DATA_FIELD_NUMBER, content, *place))
            if raw:
                self._places[tensor.name] = tensor, *raw[-1]

    def reader(self, tensor: TensorProto) -> Callable[[], Array]:
        """A function that gives the value of a tensor whose data is in this file."""
        if tensor.name not in self._places or tensor != self._places[tensor.name][0]:
            return partial(decode, tensor)
        return partial(self._map, tensor)

    def _map(self, tensor: TensorProto) -> Array:
        type, (_, start, end) = stored_type(tensor), self._places[tensor.name]
        if end - start != type.bytes:
            raise AxiscopeError(f"The data of `{tensor.name}` does not fill {type}. {TRUNCATED}")
        return as_declared(tensor, mapped(self._reopen(), start, type))


def _merge_all_but(
    message: ModelProto | GraphProto | TensorProto, wanted: int, content: mmap.mmap, start: int, end: int
) -> Iterator[tuple[int, int]]:
    """Parse part of the file into `message`, but for each large value of the field `wanted`, only give its place."""
    position = start
    for _ in range(_MAX_FIELDS if isinstance(message, GraphProto) else 64):  # the parser is quicker at any others
        if position == end:
            break
        key, body = _varint(content, position)
        number, after = _varint(content, body) if key & 7 in (0, 2) else (0, body)
        stop = after + {0: 0, 1: 8, 2: number, 5: 4}.get(key & 7, end)
        if stop > end or key < 8:
            raise DecodeError
        if key == wanted << 3 | 2 and number >= _LARGE_BYTES:
            message.MergeFromString(content[start:position])
            yield after, stop
            start = stop
        position = stop
    message.MergeFromString(content[start:end])


def _varint(content: mmap.mmap, position: int) -> tuple[int, int]:
    """The number that starts here, at 7 bits a byte, and the position after it."""
    number = 0
    for count in range(10):
        byte = content[position + count]
        number |= (byte & 127) << 7 * count
        if byte < 128:
            return number, position + count + 1
    raise DecodeError


def _names_in(model: ModelProto) -> Iterator[object]:
    graph = model.graph
    for value in (*graph.input, *graph.output, *graph.value_info):
        yield from (value.name, *(axis.dim_param for axis in value.type.tensor_type.shape.dim))
    yield from (tensor.name for tensor in graph.initializer)
    for function in model.functions:
        yield from (function.name, function.domain, function.overload, *function.input, *function.output)
    for owner in (graph, *model.functions):
        for node in owner.node:
            yield from (node.name, node.op_type, node.domain, node.overload, *node.input, *node.output)
            yield from (entry.value for entry in node.metadata_props)
            yield from (attribute.name for attribute in node.attribute)


def _unreadable(start: bytes) -> AxiscopeError:
    refuse_other_kinds(start, "The file", "onnx", "zip", "json")
    return AxiscopeError(TRUNCATED if kind_of(start) == "onnx" else "The file is not an ONNX model.")


@kept_while_unchanged
def load_model(path: Path) -> ModelFile:
    with path.open("rb") as file:
        return ModelFile(file, partial(unchanged, path, file_version(path)))
