"""A model and the files of its data, as the one .zip that is stored for them."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import PureWindowsPath
from typing import IO

from werkzeug.datastructures import FileStorage

from axiscope import AxiscopeError


@contextmanager
def bundled(files: Sequence[FileStorage]) -> Iterator[IO[bytes]]:
    """The same files give the same bytes, in any order and at any time, so they are stored once."""
    named = {PureWindowsPath(file.filename or "").name: file for file in files}  # it knows both kinds of slash
    if len(named) < len(files) or "" in named:
        raise AxiscopeError("Each of the files needs a name of its own, since a model finds its data by name.")
    if (models := sum(name.lower().endswith(".onnx") for name in named)) != 1:
        raise AxiscopeError(f"Files that come together must be one ONNX model and its data, and {models} are models.")
    with tempfile.TemporaryFile() as bundle:
        with zipfile.ZipFile(bundle, "w") as archive:
            for name in sorted(named):
                with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                    shutil.copyfileobj(named[name].stream, member)
        bundle.seek(0)
        yield bundle
