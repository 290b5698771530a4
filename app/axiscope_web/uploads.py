"""Uploaded files, named by their SHA-256."""

import hashlib
import os
import shutil
import tempfile
from pathlib import Path
from typing import IO

from axiscope import AxiscopeError
from axiscope.storage import upload_path


def save_upload(stream: IO[bytes]) -> str:
    """Store a seekable stream and return its id. The file is whole and on disk by then, and absent until then."""
    digest = hashlib.sha256()
    while chunk := stream.read(1 << 20):
        digest.update(chunk)
    stream.seek(0)
    path = upload_path(digest.hexdigest())
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix="partial-") as folder:
        partial = Path(folder, path.name)
        with partial.open("wb") as file:
            shutil.copyfileobj(stream, file)
        _flush(partial)
        partial.replace(path)
    _flush(path.parent)
    return digest.hexdigest()


def find_upload(upload_id: str) -> Path:
    path = upload_path(upload_id)
    if not path.is_file():
        raise AxiscopeError(f"There is no upload {upload_id}. Upload the file again.")
    return path


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
