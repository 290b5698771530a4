"""Where Axiscope keeps things between runs."""

import os
import re
from pathlib import Path

import platformdirs

from axiscope.errors import AxiscopeError


def data_directory() -> Path:
    """The folder for links, uploads and compiled kernels. It may not exist yet."""
    return Path(os.environ.get("AXISCOPE_DATA_DIR") or platformdirs.user_data_path("axiscope"))


def upload_path(identifier: str) -> Path:
    """Where the upload with this SHA-256 is, or would be, stored."""
    if not re.fullmatch(r"[0-9a-f]{64}", identifier):
        raise AxiscopeError("An upload's id is 64 hexadecimal digits, as returned when the file was uploaded.")
    return data_directory() / "uploads" / identifier
