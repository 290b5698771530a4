"""Where tensors lie in safetensors files, and memory maps of them."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from axiscope.errors import AxiscopeError
from axiscope.frontends.kinds import START_BYTES, refuse_other_kinds
from axiscope.ir.types import DTYPES, Array, Shape, TensorType

WIDE = ("F32", "F16", "BF16")
_DTYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16", "U8": "uint8", "F8_E8M0": "uint8"}
_DTYPES |= {"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_METADATA = "__metadata__"  # the one entry of a header that is no tensor


class Place(NamedTuple):
    path: Path
    offset: int
    type: TensorType

    def mapped(self) -> Array:
        shape, dtype = self.type
        return np.memmap(self.path, np.uint8, "r", self.offset, self.type.bytes).view(DTYPES[dtype]).reshape(shape)


class Entry(NamedTuple):
    """A tensor as a file's header describes it, not yet checked."""

    file: str
    path: Path
    data_start: int
    fields: Any

    def get(self, field: str) -> Any:
        return self.fields.get(field) if isinstance(self.fields, dict) else None

    def place(self, name: str, shapes: Collection[Shape], codes: Collection[str] = WIDE) -> Place:
        """If it has one of these shapes and types. Messages call it `name`."""
        subject = f"`{name}` in `{self.file}`"
        match self.fields:
            case {"dtype": str(code), "shape": list(shape), "data_offsets": [int(start), int(stop)]} if start >= 0:
                pass
            case _:
                raise AxiscopeError(f"{subject} has a damaged description.")
        if code not in codes:
            known = ", ".join(dict.fromkeys(map(_DTYPES.__getitem__, codes)))
            raise AxiscopeError(f"{subject} is stored as {code[:20]}. Axiscope reads {known}.")
        if (found := next((each for each in shapes if each == tuple(shape)), None)) is None:
            raise AxiscopeError(
                f"{subject} has the shape {shape[:8]}, and the config needs {list(next(iter(shapes)))}."
            )
        type = TensorType(found, _DTYPES[code])
        if stop - start != type.bytes or self.data_start + stop > self.path.stat().st_size:
            raise AxiscopeError(f"{subject} is truncated or damaged. Download or save the file again.")
        return Place(self.path, self.data_start + start, type)


def read_header(file: str, path: Path) -> dict[str, Entry]:
    """A file starts with the length of a JSON object that describes its tensors. Their data follows it."""
    with path.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        try:
            header = json.loads(stream.read(length)) if length <= _MAX_HEADER_BYTES else None
        except (ValueError, RecursionError):
            header = None
        if not isinstance(header, dict):
            stream.seek(0)
            refuse_other_kinds(stream.read(START_BYTES), f"`{file}`", "safetensors")
            raise AxiscopeError(f"`{file}` is not a safetensors file, or its header is truncated.")
    return {name: Entry(file, path, 8 + length, fields) for name, fields in header.items() if name != _METADATA}
