"""Where Axiscope keeps things between runs, and how it writes a file."""

import errno
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from axiscope.errors import AxiscopeError

_DESCRIPTOR = re.compile(
    r"/dev/std\w+|/(dev|proc/\w+)/fd/\d+"
)  # even if it is a file, whoever opened it reads that one


def data_directory() -> Path:
    """The folder for links, uploads and compiled kernels. It may not exist yet."""
    return Path(os.environ.get("AXISCOPE_DATA_DIR") or platformdirs.user_data_path("axiscope"))


def upload_path(identifier: str) -> Path:
    """Where the upload with this SHA-256 is, or would be, stored."""
    if not re.fullmatch(r"[0-9a-f]{64}", identifier):
        raise AxiscopeError("An upload's id is 64 hexadecimal digits, as returned when the file was uploaded.")
    return data_directory() / "uploads" / identifier


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a draft to write, which takes the file's place if the block ends well. Its `OSError` names `path`.

    As in a plain write, a link is followed, permissions hold and stay, and a pipe or a device is written to.
    """
    draft = None
    try:
        if path.exists() and (not path.is_file() or _DESCRIPTOR.fullmatch(str(path))):
            yield path
            return
        target = Path(os.path.realpath(path))
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        draft = target.with_name(f"{uuid.uuid4().hex}.draft")
        draft.touch()
        with suppress(FileNotFoundError):
            shutil.copymode(target, draft)
        yield draft
        draft.replace(target)
    except OSError as error:
        if error.filename not in (None, str(draft)):
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        if draft:
            with suppress(OSError):
                draft.unlink()


def save_whole(path: Path, content: bytes) -> None:
    """A reader sees all of it or what was there before. Anything but a plain file makes way. Raises `OSError`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    elif path.is_symlink() or (path.exists() and not (path.is_file() and os.access(path, os.W_OK))):
        path.unlink(missing_ok=True)
    with replacing(path) as draft:
        draft.write_bytes(content)
