"""Finds the program that a request names, and hands it to the right front end."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from axiscope.errors import AxiscopeError
from axiscope.frontends import hub
from axiscope.frontends.huggingface import WEIGHT_FILES, Folder, read_architecture, read_json, read_model
from axiscope.frontends.kinds import START_BYTES, kind_of, refuse_other_kinds
from axiscope.frontends.script import MAX_CHARACTERS, read_script
from axiscope.ir.graph import Program
from axiscope.request import ProgramSource
from axiscope.storage import upload_path

_Dims = Mapping[str, int]
_Config = dict[str, Any]


def needs_download(source: ProgramSource) -> bool:
    """Whether planning would download from the hub: it does not for a commit whose config or ONNX file is cached.

    A branch or a tag always counts, since it may have moved. `hub.resolve_commit` gives the commit of one.
    """
    try:
        if source.hub is not None:
            _find_in_repository(source.hub, source, download=False)
    except hub.DownloadNeededError:
        return True
    except AxiscopeError:
        pass  # planning stops at the same refusal
    return False


def load_program(source: ProgramSource, dims: _Dims, dtype: str | None = None) -> Program:
    if source.config is not None:
        return read_model(source.config, dims, dtype, None)
    if source.source is not None:
        _refuse_dtype(dtype)
        return read_script(source.source, dims)
    if source.hub is not None:
        return _read_repository(source.hub, *_find_in_repository(source.hub, source), dims, dtype)
    if source.upload is not None:
        if not upload_path(source.upload).is_file():
            raise AxiscopeError("There is no upload with that id. Upload the file again.")
        return _read_file(upload_path(source.upload), dims, dtype, is_upload=True)
    assert source.path is not None
    if "\0" in source.path:
        raise AxiscopeError("A path cannot contain a NUL character.")
    try:
        if (path := Path(source.path)).is_dir():
            return _read_folder(path, dims, dtype)
        return _read_file(path, dims, dtype, is_upload=False)
    except OSError as error:
        raise AxiscopeError(f"Cannot read {source.path}: {error.strerror}.") from None


def _find_in_repository(repo: str, source: ProgramSource, download: bool = True) -> tuple[Path, _Config | None]:
    """A checkpoint's config, unless the repository has an ONNX file and no safetensors of a model that we implement."""
    fetch_onnx = partial(hub.fetch_onnx, repo, source.file, source.revision, download)
    if source.file is not None:
        return fetch_onnx(), None
    try:
        path = hub.fetch_config(repo, source.revision, download)
        config = read_json(path, f"The config.json of `{repo}`")
        read_architecture(config)
    except AxiscopeError as refusal:
        try:
            return fetch_onnx(), None
        except AxiscopeError as error:
            if isinstance(refusal, hub.FetchError):
                raise refusal from None
            raise AxiscopeError(f"{refusal.message} {error.message}") from None
    snapshot = hub.Snapshot.beside(repo, path)
    if any(map(snapshot.has, hub.ONNX_FILES)) and not any(map(snapshot.has, WEIGHT_FILES)):
        return fetch_onnx(), None
    return path, config


def _read_repository(repo: str, path: Path, config: _Config | None, dims: _Dims, dtype: str | None) -> Program:
    snapshot = hub.Snapshot.beside(repo, path)
    if config is not None:
        return read_model(config, dims, dtype, snapshot)
    from axiscope.frontends.onnx import read_onnx  # The onnx package is slow to import, and only ONNX files need it.

    _refuse_dtype(dtype)
    return read_onnx(path, dims, snapshot.find_data)


def _read_folder(path: Path, dims: _Dims, dtype: str | None) -> Program:
    if not (path / "config.json").is_file():
        raise AxiscopeError(f"Cannot read {path}: it is a directory, and a checkpoint's has a config.json.")
    return read_model(read_json(path / "config.json", str(path / "config.json")), dims, dtype, Folder(path.resolve()))


def _read_file(path: Path, dims: _Dims, dtype: str | None, is_upload: bool) -> Program:
    """An upload has no name, so the content decides."""
    with path.open("rb") as file:
        start = file.read(START_BYTES)
    refuse_other_kinds(start, "The file", "json", "onnx", "zip")
    kind, suffix = kind_of(start), path.suffix.lower()
    if kind == "json" or (kind, suffix) == ("other", ".json"):
        return read_model(read_json(path, "The config"), dims, dtype, None)
    _refuse_dtype(dtype)
    if kind != "other" or suffix == ".onnx":
        from axiscope.frontends.onnx import beside, read_onnx, read_onnx_archive

        if kind == "zip":
            return read_onnx_archive(path, dims)
        return read_onnx(path, dims, None if is_upload else beside(path))
    # The reader points at the first byte that is not UTF-8, and refuses a text that is too long.
    with path.open(encoding="utf-8", errors="surrogateescape") as text:
        return read_script(text.read(MAX_CHARACTERS + 1), dims)


def _refuse_dtype(dtype: str | None) -> None:
    if dtype is not None:
        raise AxiscopeError("`dtype` is for a config or a checkpoint. A script or an ONNX model states its own types.")
