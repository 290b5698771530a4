"""The kernel cache: `kernels/NAME.o` in the data folder, each a checksum and then an object file.

Any file may be damaged or deleted at any time, and the disk may be full or read-only. That only costs a compile.
"""

import contextlib
import hashlib
import os
from collections.abc import Callable

from axiscope.system.storage import data_directory, save_whole

_CHECKSUM_BYTES = 32


def _checksum(name: str, code: bytes) -> bytes:
    """It covers the name too, so that a sound object under another's name is not run."""
    return hashlib.sha256(name.encode() + code).digest()


def cached(name: str, make: Callable[[], bytes]) -> bytes:
    """The object of this name. A hit renews its modification time, by which the server evicts the least used."""
    path = data_directory() / "kernels" / f"{name}.o"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        code = stored[_CHECKSUM_BYTES:]
        if stored[:_CHECKSUM_BYTES] == _checksum(name, code):
            with contextlib.suppress(OSError):
                os.utime(path)
            return code
    code = make()
    with contextlib.suppress(OSError):
        save_whole(path, _checksum(name, code) + code)
    return code
