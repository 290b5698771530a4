"""Finds the program that a request names, and hands it to the right front end."""

import codecs
from collections.abc import Mapping
from pathlib import Path

from axiscope.errors import AxiscopeError
from axiscope.frontends.hub import fetch_onnx
from axiscope.frontends.script import read_script
from axiscope.ir.graph import Program
from axiscope.request import ProgramSource
from axiscope.storage import upload_path

# An ONNX file starts with its `ir_version` field, and no text starts with this byte.
_ONNX_START = b"\x08"


def load_program(source: ProgramSource, dims: Mapping[str, int]) -> Program:
    if source.source is not None:
        return read_script(source.source, dims)
    if source.hub is not None:
        return _read_model(fetch_onnx(source.hub, source.file, source.revision), dims, external_data=False)
    if source.upload is not None:
        if not upload_path(source.upload).is_file():
            raise AxiscopeError("There is no upload with that id. Upload the file again.")
        return _read_file(upload_path(source.upload), dims, external_data=False)
    assert source.path is not None
    if "\0" in source.path:
        raise AxiscopeError("A path cannot contain a NUL character.")
    try:
        return _read_file(Path(source.path), dims, external_data=True)
    except OSError as error:
        raise AxiscopeError(f"Cannot read {source.path}: {error.strerror}.") from None


def _read_file(path: Path, dims: Mapping[str, int], external_data: bool) -> Program:
    with path.open("rb") as file:
        start = file.read(64)
    # An upload has no name to go by. The ONNX reader also names what a failed download leaves in a model's place.
    failed_download = start.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"<", b"version https://git-lfs"))
    if path.suffix.lower() == ".onnx" or start.startswith(_ONNX_START) or failed_download:
        return _read_model(path, dims, external_data)
    try:
        return read_script(path.read_text(encoding="utf-8"), dims)
    except UnicodeDecodeError:
        raise AxiscopeError("The file is neither an ONNX model nor a script saved as UTF-8.") from None


def _read_model(path: Path, dims: Mapping[str, int], external_data: bool) -> Program:
    from axiscope.frontends.onnx import read_onnx  # The onnx package is slow to import, and scripts do not need it.

    return read_onnx(path, dims, external_data=external_data)
