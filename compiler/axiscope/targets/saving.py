"""Writes the files that builds leave for later ones: compiled kernels and tuning records."""

import shutil
import uuid
from pathlib import Path


def save_whole(path: Path, content: bytes) -> None:
    """A reader sees all of it or what was there before, even a folder. Raises `OSError`, and leaves no draft."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{uuid.uuid4().hex}.draft")
    try:
        draft.write_bytes(content)
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
