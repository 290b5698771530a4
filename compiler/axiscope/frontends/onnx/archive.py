"""Opens a .zip file that holds one ONNX model and its external data."""

import unicodedata
import zipfile
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from axiscope.errors import AxiscopeError
from axiscope.frontends.files import Zip, kept_while_unchanged
from axiscope.frontends.onnx.files import MAX_FILE_BYTES, ModelFile
from axiscope.frontends.onnx.storage import DataFiles

_UTF8_NAME = 1 << 11  # a member's flag


class Archive(DataFiles):
    """A member is unpacked when it is first read."""

    def __init__(self, path: Path) -> None:
        super().__init__(None)
        self._zip = Zip(path)
        model = _path_of(_only_model(self._zip.members))
        self._folder = model.parent
        self._members = {_path_of(member): member for member in self._zip.members}
        self.file = ModelFile(self.open(model.name), partial(self.open, model.name))

    def size(self, location: str) -> int:
        return self._member(location).file_size

    def open(self, location: str) -> IO[bytes]:
        return self._zip.unpacked(self._member(location))

    def _member(self, location: str) -> zipfile.ZipInfo:
        if member := self._members.get(self._folder / unicodedata.normalize("NFC", location)):
            return member
        raise AxiscopeError("That file is missing from the archive. Zip the model together with its data.")


def _path_of(member: zipfile.ZipInfo) -> PurePosixPath:
    """A member's name. Finder writes UTF-8 without saying so and splits accents off. Windows may use backslashes."""
    name = member.filename
    if not member.flag_bits & _UTF8_NAME:
        name = name.encode("cp437", "replace").decode(errors="surrogateescape")
    return PurePosixPath(unicodedata.normalize("NFC", name).replace("\\", "/"))


def _only_model(members: list[zipfile.ZipInfo]) -> zipfile.ZipInfo:
    # Finder adds `__MACOSX/._model.onnx`, which holds attributes.
    paths = {member: _path_of(member) for member in members if not member.filename.endswith(("/", "\\"))}
    models = [member for member, path in paths.items() if path.suffix.lower() == ".onnx" and path.name[:2] != "._"]
    if not models:
        raise AxiscopeError("The archive holds no .onnx file, and `torch.export.save` did not write it.")
    if len(models) > 1:
        listed = ", ".join(f"`{member.filename[:200]}`" for member in models[:3])
        raise AxiscopeError(f"The archive holds {len(models)} models, such as {listed}. Zip only one, with its data.")
    if models[0].file_size >= MAX_FILE_BYTES:
        raise AxiscopeError("The model in the archive passes the limit of 2 GiB that the ONNX format has.")
    return models[0]


load_archive = kept_while_unchanged(Archive)
