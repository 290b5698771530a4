"""Opens a .zip file that holds one ONNX model and its external data."""

import shutil
import tempfile
import threading
import unicodedata
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import IO

from axiscope.errors import AxiscopeError
from axiscope.frontends.onnx.files import MAX_FILE_BYTES, ModelFile, reading
from axiscope.frontends.onnx.storage import DataFiles

MAX_MEMBERS = 10_000
MAX_UNPACKED_BYTES = 8 << 30
_ENCRYPTED, _UTF8_NAME = 1, 1 << 11  # a member's flags


class Archive(DataFiles):
    """A member is unpacked when it is first read, into a temporary file that has no name and ends with the process."""

    def __init__(self, path: Path) -> None:
        super().__init__(None)
        self._path, self._lock = path, threading.Lock()
        self._unpacked: dict[str, IO[bytes]] = {}
        with self._opened() as archive:
            members = archive.infolist()
        if len(members) > MAX_MEMBERS or sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
            raise AxiscopeError(
                f"The archive passes the limit of {MAX_MEMBERS:,} files or {MAX_UNPACKED_BYTES >> 30} GiB unpacked."
            )
        if any(member.flag_bits & _ENCRYPTED for member in members):
            raise AxiscopeError("The archive has a password. Zip the model again without one.")
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise AxiscopeError("The archive's compression is not supported. Zip it again with plain Deflate.")
        model = _path_of(_only_model(members))
        self._folder = model.parent
        self._members = {_path_of(member): member for member in members}
        self.file = ModelFile(self.open(model.name), partial(self.open, model.name))

    def size(self, location: str) -> int:
        return self._member(location).file_size

    def open(self, location: str) -> IO[bytes]:
        member = self._member(location)
        with self._lock:
            if member.filename not in self._unpacked:
                file = tempfile.TemporaryFile()  # noqa: SIM115 (it stays open for as long as the archive is in use)
                weakref.finalize(self, file.close)
                with self._opened() as archive, archive.open(member) as packed:
                    shutil.copyfileobj(packed, file)
                file.flush()
                self._unpacked[member.filename] = file
        return self._unpacked[member.filename]

    def _member(self, location: str) -> zipfile.ZipInfo:
        if member := self._members.get(self._folder / unicodedata.normalize("NFC", location)):
            return member
        raise AxiscopeError("That file is missing from the archive. Zip the model together with its data.")

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self._path) as archive:
                yield archive
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError):
            raise AxiscopeError("The archive is truncated or damaged. Zip the model again.") from None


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
        raise AxiscopeError("The archive holds no .onnx file.")
    if len(models) > 1:
        listed = ", ".join(f"`{member.filename[:200]}`" for member in models[:3])
        raise AxiscopeError(f"The archive holds {len(models)} models, such as {listed}. Zip only one, with its data.")
    if models[0].file_size >= MAX_FILE_BYTES:
        raise AxiscopeError("The model in the archive passes the limit of 2 GiB that the ONNX format has.")
    return models[0]


def load_archive(path: Path) -> Archive:
    with reading(path) as version:
        return _open(path.resolve(), version, path.stat().st_ctime_ns)


@lru_cache(maxsize=2)
def _open(path: Path, version: tuple[int, ...], changed: int) -> Archive:
    return Archive(path)
