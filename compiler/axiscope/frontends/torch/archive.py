"""Opens a `.pt2` archive: its graph is JSON, and each stored tensor is raw bytes that more JSON describes."""

import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from axiscope.errors import AxiscopeError
from axiscope.frontends.files import Zip, kept_while_unchanged
from axiscope.frontends.torch.document import (
    REMARKS_FILE,
    SCHEMA_MAJOR,
    Declared,
    Export,
    Payload,
    Payloads,
    Remarks,
    Versioned,
)
from axiscope.ir.types import DTYPES, Array

MAX_JSON_BYTES = 256 << 20
DAMAGED = "The .pt2 file is damaged. Export it again."
_NO_PICKLES = "which Axiscope never reads, since loading one can run any code"
_AGAIN = "Export the model again with PyTorch 2.9 or newer."
_MARKS = ("archive_format", "serialized_exported_program.json")  # the second is that of PyTorch before 2.8
_Document = TypeVar("_Document", bound=BaseModel)


def is_export(path: Path) -> bool:
    """Of a zip archive."""
    return any(member.filename.rpartition("/")[2] in _MARKS for member in Zip(path).members)


class Archive:
    """It is shared between callers, so never change it."""

    def __init__(self, path: Path) -> None:
        self._zip = Zip(path)
        roots = [
            name.removesuffix(_MARKS[0]) for m in self._zip.members if (name := m.filename).endswith(f"/{_MARKS[0]}")
        ]
        root = min(roots, key=len, default="")
        self._members = {m.filename.removeprefix(root): m for m in self._zip.members if m.filename.startswith(root)}
        model = self._only_model()
        if "byteorder" in self._members and self._bytes("byteorder") != b"little":
            raise AxiscopeError("The .pt2 file was written on a big-endian machine, which is not supported.")
        if (found := self._document(f"models/{model}.json", Versioned)).schema_version.major != SCHEMA_MAJOR:
            raise AxiscopeError(
                f"PyTorch {found.torch_version[:20]} wrote this file in version {found.schema_version.major} of its "
                f"format, and Axiscope reads version {SCHEMA_MAJOR}."
            )
        self.export = self._document(f"models/{model}.json", Export)
        self.payloads = {
            name: payload.model_copy(update={"path_name": f"data/{kind}/{payload.path_name}"})
            for kind in ("weights", "constants")
            for name, payload in self._document(f"data/{kind}/{model}_{kind}_config.json", Payloads).config.items()
        }
        remarks = f"extra/{REMARKS_FILE}"
        self.remarks = self._document(remarks, Remarks) if remarks in self._members else Remarks()

    def _only_model(self) -> str:
        models = [name[7:-5] for name in self._members if name.startswith("models/") and name.endswith(".json")]
        is_old = any(name.endswith(_MARKS[1]) for name in self._members)
        if is_old or any(f"data/weights/{model}.pt" in self._members for model in models):
            raise AxiscopeError(f"This .pt2 file keeps its weights in a pickle, {_NO_PICKLES}. {_AGAIN}")
        if not models:
            raise AxiscopeError(
                "This .pt2 file holds no graph, as is the case when AOTInductor has compiled it. "
                "Save the model with `torch.export.save`."
            )
        if models[1:] and "model" not in models:
            listed = ", ".join(f"`{name[:80]}`" for name in models[:3])
            raise AxiscopeError(f"This .pt2 file holds {len(models)} programs, such as {listed}. Save only one.")
        return "model" if models[1:] else models[0]

    def _member(self, name: str) -> zipfile.ZipInfo:
        if name not in self._members:
            raise AxiscopeError(f"`{name[:200]}` is missing. {DAMAGED}")
        return self._members[name]

    def _bytes(self, name: str) -> bytes:
        if (member := self._member(name)).file_size > MAX_JSON_BYTES:
            raise AxiscopeError(f"`{name}` in the .pt2 file passes the limit of {MAX_JSON_BYTES >> 20} MiB.")
        return self._zip.content(member).tobytes()

    def _document(self, name: str, kind: type[_Document]) -> _Document:
        try:
            return kind.model_validate_json(self._bytes(name))
        except ValidationError as error:
            problem = error.errors(include_input=False)[0]
            place = ".".join(map(str, problem["loc"]))
            raise AxiscopeError(f"In `{name}`{f', at `{place}`' * bool(place)}: {problem['msg']}. {DAMAGED}") from None

    def payload(self, name: str) -> Payload:
        if name not in self.payloads:
            raise AxiscopeError(f"the file does not hold it. {DAMAGED}")
        if self.payloads[name].use_pickle:
            raise AxiscopeError(
                f"it is stored as a pickle, {_NO_PICKLES}. PyTorch stores a subclass of tensors so, such as a "
                "quantised weight or a DTensor: export the model with plain tensors"
            )
        return self.payloads[name]

    def reader(self, payload: Payload, declared: Declared) -> Callable[[], Array] | None:
        """None if the tensor has no values, as on the meta device."""
        member, dtype, parts = self._member(payload.path_name), DTYPES[declared.dtype], 1 + declared.is_complex
        if not member.file_size and all(declared.shape):
            return None
        steps = list(zip(declared.shape, declared.strides, strict=True))
        end = declared.offset + 1 + sum((size - 1) * stride for size, stride in steps) if all(declared.shape) else 0
        if min(declared.offset, *declared.strides, 0) < 0 or end * parts * dtype.itemsize > member.file_size:
            raise AxiscopeError(f"its data is too short for its shape. {DAMAGED}")
        shape = (*declared.shape, *(2,) * declared.is_complex)
        strides = [step * dtype.itemsize for step in (*(parts * each for each in declared.strides), 1)][: len(shape)]
        start = declared.offset * parts * dtype.itemsize if end else 0
        return lambda: np.ndarray(shape, dtype, self._zip.content(member), start, strides)


load_archive = kept_while_unchanged(Archive)
