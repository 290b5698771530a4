"""Model files on disk: their versions, their tensors as memory maps, and the members of a zip archive."""

import os
import shutil
import struct
import tempfile
import threading
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, TypeVar

import numpy as np

from axiscope.errors import AxiscopeError
from axiscope.ir.types import DTYPES, Array, TensorType

MAX_MEMBERS = 10_000
MAX_UNPACKED_BYTES = 8 << 30
_Parsed = TypeVar("_Parsed")
_ENCRYPTED = 1  # a member's flag
_HEADER = struct.Struct("<26xHH")  # before each member: it ends in the lengths of its name and its extra field
# A map keeps its file open, so all the tensors in use share one.
_MAPS: weakref.WeakValueDictionary[tuple[int, int, int], Array] = weakref.WeakValueDictionary()


@contextmanager
def _reading(path: Path) -> Iterator[tuple[int, ...]]:
    """Gives what changes whenever the file does, and names the file in any failure to read it."""
    try:
        status = path.stat()
        if not path.is_file():
            raise AxiscopeError(f"`{path.name}` is not a file.")
        yield status.st_ino, status.st_size, status.st_mtime_ns
    except OSError as error:
        raise AxiscopeError(f"`{path.name}` cannot be read: {error.strerror}.") from None


def unchanged(path: Path, version: tuple[int, ...]) -> Path:
    if file_version(path) != version:
        raise AxiscopeError(f"`{path.name}` has changed since it was planned. Plan it again.")
    return path


def file_version(path: Path) -> tuple[int, ...]:
    with _reading(path) as version:
        return version


def kept_while_unchanged(parse: Callable[[Path], _Parsed]) -> Callable[[Path], _Parsed]:
    """Every edit of a plan reads its file again, so the last two are kept. Callers must not change them."""

    @lru_cache(maxsize=2)
    def parsed(path: Path, version: tuple[int, ...], changed: int) -> _Parsed:
        return parse(path)

    def load(path: Path) -> _Parsed:
        with _reading(path) as version:
            return parsed(path.resolve(), version, path.stat().st_ctime_ns)

    return load


def mapped(file: Path | IO[bytes], offset: int, type: TensorType) -> Array:
    if not type.size:
        return np.empty(type.shape, DTYPES[type.dtype])
    status = file.stat() if isinstance(file, Path) else os.fstat(file.fileno())
    version = status.st_dev, status.st_ino, status.st_size
    if (whole := _MAPS.get(version)) is None:
        whole = _MAPS[version] = np.memmap(file, "uint8", "r")
    return whole[offset : offset + type.bytes].view(DTYPES[type.dtype]).reshape(type.shape)


class Zip:
    """Its sizes are checked before anything is unpacked."""

    def __init__(self, path: Path) -> None:
        self._path, self._version, self._lock = path, file_version(path), threading.Lock()
        self._unpacked: dict[str, IO[bytes]] = {}
        self._checked: set[str] = set()
        with self._opened() as archive:
            self.members = archive.infolist()
        # What is stored as it is takes no more room than the archive does.
        unpacked = sum(member.file_size for member in self.members)
        if len(self.members) > MAX_MEMBERS or unpacked > max(MAX_UNPACKED_BYTES, path.stat().st_size):
            raise AxiscopeError(
                f"The archive passes the limit of {MAX_MEMBERS:,} files or {MAX_UNPACKED_BYTES >> 30} GiB unpacked."
            )
        if any(member.flag_bits & _ENCRYPTED for member in self.members):
            raise AxiscopeError("The archive has a password. Zip the model again without one.")
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in self.members):
            raise AxiscopeError("The archive's compression is not supported. Zip it again with plain Deflate.")

    def unpacked(self, member: zipfile.ZipInfo) -> IO[bytes]:
        """A temporary file that has no name and ends with the process."""
        with self._lock:
            if member.filename not in self._unpacked:
                file = tempfile.TemporaryFile()  # noqa: SIM115 (it stays open for as long as the archive is in use)
                weakref.finalize(self, file.close)
                with self._opened() as archive, archive.open(member) as packed:
                    shutil.copyfileobj(packed, file)
                file.flush()
                self._unpacked[member.filename] = file
        return self._unpacked[member.filename]

    def content(self, member: zipfile.ZipInfo) -> Array:
        """A member's bytes. One that is not compressed is mapped where it lies."""
        type = TensorType((member.file_size,), "uint8")
        if member.compress_type != zipfile.ZIP_STORED:
            with self._opened() as archive:
                return np.frombuffer(archive.read(member), "uint8")
        with self._blaming():
            header = mapped(
                unchanged(self._path, self._version), member.header_offset, TensorType((_HEADER.size,), "uint8")
            )
            content = mapped(self._path, member.header_offset + _HEADER.size + sum(_HEADER.unpack(header.data)), type)
            if member.filename not in self._checked and zlib.crc32(content.data) != member.CRC:
                raise zipfile.BadZipFile
        self._checked.add(member.filename)
        return content

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        with self._blaming(), zipfile.ZipFile(unchanged(self._path, self._version)) as archive:
            yield archive

    @contextmanager
    def _blaming(self) -> Iterator[None]:
        try:
            yield
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError):
            raise AxiscopeError("The archive is truncated or damaged. Download it again, or make it again.") from None
