"""Writes the files that builds leave for later ones: compiled kernels and tuning records."""

import os
import shutil
from pathlib import Path

from axiscope.system.storage import replacing


def save_whole(path: Path, content: bytes) -> None:
    """A reader sees all of it or what was there before. Anything but a plain file makes way. Raises `OSError`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    elif path.is_symlink() or (path.exists() and not (path.is_file() and os.access(path, os.W_OK))):
        path.unlink(missing_ok=True)
    with replacing(path) as draft:
        draft.write_bytes(content)
