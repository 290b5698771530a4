"""Uploaded files, named by their SHA-256. One that a link needs is never deleted."""

import fcntl
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from werkzeug.exceptions import HTTPException

from axiscope import AxiscopeError
from axiscope.system.storage import data_directory, upload_path
from axiscope_web.settings import Settings
from axiscope_web.storage.caches import stored_bytes
from axiscope_web.storage.store import Database

KEPT_DAYS = 7  # an upload with no link may still be open in someone's page


class NoRoom(HTTPException):
    """Uploads or links have reached their quota."""

    code = 507


def save_upload(stream: IO[bytes], store: Database, settings: Settings) -> str:
    """Store a seekable stream and return its id. The file is whole and on disk by then, and absent until then."""
    upload_id, size = _digest(stream), stream.tell()
    stream.seek(0)
    path = upload_path(upload_id)
    path.parent.mkdir(exist_ok=True)
    with _locked(path.parent):
        if is_intact(path):
            path.touch()
        else:
            _make_room(path, size, store, settings)
            _write(stream, path)
    flush(path.parent)
    return upload_id


def find_upload(upload_id: str) -> Path:
    path = upload_path(upload_id)
    if not path.is_file():
        raise AxiscopeError(f"There is no upload {upload_id}. Upload the file again.")
    return path


@contextmanager
def holding_upload(upload_id: str) -> Iterator[None]:
    """Refuse an upload that is missing, and keep it from being deleted while a link to it is stored."""
    with _locked(find_upload(upload_id).parent, fcntl.LOCK_SH):
        find_upload(upload_id)  # it may have gone while this waited
        yield


def delete_partial_uploads() -> None:
    """Delete what servers were writing when they were killed."""
    if (folder := data_directory() / "uploads").is_dir():
        with _locked(folder):
            for partial in folder.glob("partial-*"):
                shutil.rmtree(partial, ignore_errors=True)


def is_intact(path: Path) -> bool:
    """Whether an upload is there, with the content that its name promises."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _digest(file) == path.name


def flush(path: Path) -> None:
    """Return once a file's content, or a folder's list of names, is on disk."""
    with _opened(path) as descriptor:
        os.fsync(descriptor)


def _digest(stream: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while chunk := stream.read(1 << 20):
        digest.update(chunk)
    return digest.hexdigest()


def _make_room(path: Path, size: int, store: Database, settings: Settings) -> None:
    """Delete old uploads that no link needs, oldest first, until `size` more bytes fit. If they cannot, delete none."""
    if stored_bytes(path.parent) + size <= settings.max_upload_disk_bytes:
        return  # as a rule, and with no list of all uploads in memory
    others = {other: other.stat() for other in path.parent.iterdir() if other.is_file() and other != path}
    used = sum(status.st_size for status in others.values())
    excess = used + size - settings.max_upload_disk_bytes
    if excess <= 0:
        return
    linked, recent = store.linked_uploads(), time.time() - KEPT_DAYS * 86_400
    spare = [other for other, status in others.items() if other.name not in linked and status.st_mtime < recent]
    if sum(others[other].st_size for other in spare) < excess:
        raise NoRoom(
            f"There is no room for this upload of {size:,} bytes. Uploads take {used:,} bytes, "
            f"and their limit is {settings.limit('max_upload_disk_bytes')}."
        )
    for other in sorted(spare, key=lambda other: others[other].st_mtime):
        if excess > 0:
            other.unlink()
            excess -= others[other].st_size


def _write(stream: IO[bytes], path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent, prefix="partial-") as folder:
        partial = Path(folder, path.name)
        with partial.open("wb") as file:
            shutil.copyfileobj(stream, file)
        flush(partial)
        partial.replace(path)


@contextmanager
def _locked(folder: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    """It holds between threads and between servers. It takes no space, and ends with a process that is killed."""
    with _opened(folder) as descriptor:
        fcntl.flock(descriptor, mode)
        yield


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
