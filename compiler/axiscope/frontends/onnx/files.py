"""Opens ONNX files and decodes the tensors that they store."""

from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import ModelProto, TensorProto

from axiscope.errors import AxiscopeError
from axiscope.ir.types import DTYPES, Array, TensorType

MAX_FILE_BYTES = 2**31  # Protocol Buffers' own limit

_DTYPES = {int(onnx.helper.np_dtype_to_tensor_dtype(dtype)): name for name, dtype in DTYPES.items()}
_TRUNCATED = "The ONNX file is truncated or damaged. Download or export it again."


def load_model(path: Path) -> ModelProto:
    """The parsed file. It is shared between callers for as long as the file stays the same, so never change it."""
    try:
        status = path.stat()
        if not path.is_file():
            raise AxiscopeError(f"`{path.name}` is not a file.")
        if status.st_size >= MAX_FILE_BYTES:
            raise AxiscopeError("The file passes the limit of 2 GiB that the ONNX format has.")
        return _parse(path.resolve(), (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    except OSError as error:
        raise AxiscopeError(f"`{path.name}` cannot be read: {error.strerror}.") from None


@lru_cache(maxsize=2)
def _parse(path: Path, version: tuple[int, ...]) -> ModelProto:
    content = path.read_bytes()
    try:
        model: ModelProto = ModelProto.FromString(content)
    except DecodeError:
        raise AxiscopeError(_diagnosis(content)) from None
    graph = model.graph
    names = [value.name for values in (graph.input, graph.output, graph.initializer) for value in values]
    names += [axis.dim_param for value in graph.input for axis in value.type.tensor_type.shape.dim]
    for node in graph.node:
        names += [node.name, node.op_type, node.domain, *node.input, *node.output]
        names += [entry.value for entry in node.metadata_props] + [attribute.name for attribute in node.attribute]
    # A file cut between two fields still parses, and text that is not UTF-8 comes back as bytes.
    if not (graph.output and model.opset_import and all(isinstance(name, str) for name in names)):
        raise AxiscopeError(_diagnosis(content))
    return model


def _diagnosis(content: bytes) -> str:
    start = content[:1024].decode("utf-8-sig", "replace").lstrip().lower()
    if not content:
        return "The file is empty."
    if start.startswith("version https://git-lfs"):
        return "The file is a Git LFS pointer, not the model itself. Fetch the model with `git lfs pull`."
    if start.startswith("<") and "html" in start:
        return "The file is an HTML page, not an ONNX model. Download the raw file instead of the page that shows it."
    # Writers begin with field 1, the IR version.
    return _TRUNCATED if content.startswith(b"\x08") else "The file is not an ONNX model."


def dtype_of(code: int) -> str:
    if code not in _DTYPES:
        name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else code
        raise AxiscopeError(f"the element type {name} is not supported")
    return _DTYPES[code]


def type_of(tensor: TensorProto) -> TensorType:
    return TensorType(tuple(tensor.dims), dtype_of(tensor.data_type)).checked()


def reader_of(tensor: TensorProto, folder: Path | None = None) -> Callable[[], Array]:
    """A function that decodes `tensor`. Data in another file is allowed only inside `folder`."""
    type = type_of(tensor)
    if tensor.data_location != TensorProto.EXTERNAL:
        return partial(_decode, tensor)
    entries = {entry.key: str(entry.value) for entry in tensor.external_data}
    location, offset = entries.get("location", ""), entries.get("offset", "0")
    problem = f"`{tensor.name}` is stored as external data, in `{location}`"
    if folder is None:
        raise AxiscopeError(
            f"{problem}. Save the model as one file, or open it by its path from Python or the command line"
        )
    try:
        path = (folder / location).resolve()
        if not path.is_relative_to(folder.resolve()):
            raise AxiscopeError(f"{problem}, which lies outside the model's folder")
        if not path.is_file():
            raise AxiscopeError(f"{problem}, which is missing")
        length = int(entries.get("length", type.bytes))
        if length != type.bytes or not 0 <= int(offset) <= path.stat().st_size - length:
            raise AxiscopeError(f"{problem}, which is truncated or belongs to another model")
    except (OSError, RuntimeError, ValueError):
        raise AxiscopeError(f"{problem}, which cannot be read") from None
    return partial(_read_external, path, int(offset), type)


def _decode(tensor: TensorProto) -> Array:
    try:
        return onnx.numpy_helper.to_array(tensor)
    except ValueError:
        raise AxiscopeError(f"The data of `{tensor.name}` does not fill {type_of(tensor)}. {_TRUNCATED}") from None


def _read_external(path: Path, offset: int, type: TensorType) -> Array:
    try:
        return np.fromfile(path, DTYPES[type.dtype], type.size, offset=offset).reshape(type.shape)
    except (OSError, ValueError):
        raise AxiscopeError(f"The external data in `{path.name}` can no longer be read.") from None
