"""Finds the data of the tensors that a model stores, and maps it into memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import IO

import onnx
from onnx import TensorProto

from axiscope.errors import AxiscopeError
from axiscope.frontends.files import mapped
from axiscope.ir.types import DTYPES, PROGRAM_DTYPES, Array, TensorType

_DTYPES = {int(onnx.helper.np_dtype_to_tensor_dtype(DTYPES[name])): name for name in PROGRAM_DTYPES}
# Two to a byte in a file. Each is read into a byte of its own, and only the quantisation ops take them.
NARROW: dict[int, tuple[str, tuple[int, int]]] = {
    TensorProto.INT4: ("int8", (-8, 7)),
    TensorProto.UINT4: ("uint8", (0, 15)),
}
TRUNCATED = "The ONNX file is truncated or damaged. Download or export it again."

# From a location that is relative to the model's folder, and has no `..`, to the file.
FindData = Callable[[str], Path]


def dtype_of(code: int) -> str:
    if code not in _DTYPES:
        name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else code
        raise AxiscopeError(f"the element type {name} is not supported")
    return _DTYPES[code]


def type_of(tensor: TensorProto) -> TensorType:
    dtype = NARROW[tensor.data_type][0] if tensor.data_type in NARROW else dtype_of(tensor.data_type)
    return TensorType(tuple(tensor.dims), dtype).checked()


def stored_type(tensor: TensorProto) -> TensorType:
    """Of the data as it lies in a file."""
    type = type_of(tensor)
    return TensorType(((type.size + 1) // 2,), "uint8") if tensor.data_type in NARROW else type


def as_declared(tensor: TensorProto, stored: Array) -> Array:
    if tensor.data_type not in NARROW:
        return stored
    return decode(TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=stored.tobytes()))


def decode(tensor: TensorProto) -> Array:
    """The value of a tensor that holds its own data."""
    try:
        return onnx.numpy_helper.to_array(tensor).astype(DTYPES[type_of(tensor).dtype], copy=False)
    except ValueError:
        raise AxiscopeError(f"The data of `{tensor.name}` does not fill {type_of(tensor)}. {TRUNCATED}") from None


class DataFiles:
    """The files that hold a model's external data."""

    def __init__(self, find: FindData | None) -> None:
        self._find = find or _refuse
        self.is_cheap = isinstance(find, _Folder)  # to read: nothing has to be downloaded or unpacked
        self._checks_early = find is None or self.is_cheap

    def size(self, location: str) -> int:
        return self._find(location).stat().st_size

    def open(self, location: str) -> Path | IO[bytes]:
        return self._find(location)

    def reader(self, tensor: TensorProto) -> Callable[[], Array]:
        entries = {entry.key: str(entry.value) for entry in tensor.external_data}
        type, written = stored_type(tensor), entries.get("location", "")
        problem = f"`{tensor.name}` is stored as external data, in `{written[:200]}`"
        path = PureWindowsPath(written)  # it knows both separators, and drives
        if path.anchor or ".." in path.parts:
            raise AxiscopeError(f"{problem}, which lies outside the model's folder.")
        try:
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", type.bytes))
        except ValueError:
            offset = length = -1
        if not path.parts or "\0" in written or offset < 0 or length != type.bytes:
            raise AxiscopeError(f"{problem}, but its place there does not fit {type}. {TRUNCATED}")
        location = path.as_posix()

        @_naming(problem)
        def check() -> None:
            if self.size(location) < offset + length:
                raise AxiscopeError("That file is truncated, or belongs to another model.")

        def read() -> Array:
            check()
            with _naming(problem):
                return as_declared(tensor, mapped(self.open(location), offset, type))

        if self._checks_early:
            check()
        return read


@contextmanager
def _naming(problem: str) -> Iterator[None]:
    try:
        yield
    except AxiscopeError as error:
        raise AxiscopeError(f"{problem}. {error.message}") from None
    except FileNotFoundError:
        raise AxiscopeError(f"{problem}, which is missing.") from None
    except (OSError, RuntimeError, ValueError):
        raise AxiscopeError(f"{problem}, which cannot be read.") from None


class _Folder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._roots = [self._folder]
        for parent in self._folder.parents:
            # Each file of a Hugging Face snapshot is a link to a blob, of its repository or of the whole cache.
            if parent.name == "snapshots" and parent.parent.name.startswith("models--"):
                self._roots += [parent.parent / "blobs", parent.parent.parent / "blobs"]

    def __call__(self, location: str) -> Path:
        path = (self._folder / location).resolve()
        if not any(path.is_relative_to(root) for root in self._roots):
            raise AxiscopeError("That is a link to a place outside the model's folder.")
        if not path.is_file():
            raise FileNotFoundError(location)
        return path


def beside(path: Path) -> FindData:
    """Finds the external data of the local model `path`, inside its folder. Never use it for an upload."""
    return _Folder(path.parent)


def _refuse(location: str) -> Path:
    raise AxiscopeError("Upload the model and its data together, or save the model as one file.")
