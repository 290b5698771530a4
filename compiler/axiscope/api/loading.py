"""Finds the program that a request names, hands it to the right front end, and runs the passes on its graph."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from axiscope.api.request import ProgramSource
from axiscope.errors import AxiscopeError
from axiscope.frontends import hub
from axiscope.frontends.huggingface import (
    WEIGHT_FILES,
    Folder,
    Reading,
    read_architecture,
    read_json,
    read_model,
    with_files_beside,
)
from axiscope.frontends.kinds import START_BYTES, kind_of, refuse_other_kinds
from axiscope.frontends.script import MAX_CHARACTERS, read_script
from axiscope.ir.graph import Diagnostic, Program
from axiscope.passes.attention import recognise_attention
from axiscope.passes.pipeline import run_passes
from axiscope.system.storage import upload_path

_Dims = Mapping[str, int]
_AS_WRITTEN = Reading()


class _Found(NamedTuple):
    """What a repository opens as: an ONNX file, or a config and the file that it came from."""

    path: Path
    config: dict[str, Any] | None = None
    unanswered: Collection[str] = ()  # files that would have mattered, about which the hub could not be asked
    refusal: str | None = None  # why the repository's config was passed over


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


def load_program(source: ProgramSource, dims: _Dims, reading: Reading = _AS_WRITTEN) -> Program:
    """A rule in a stored link may match any tensor that a front end has named, so the passes keep all of those."""
    program = _read_source(source, dims, reading)
    if source.entry is not None and program.source is None:
        raise AxiscopeError("`entry` goes with a script.")
    return recognise_attention(replace(program, graph=run_passes(program.graph, keep=set(program.graph.nodes))))


def _read_source(source: ProgramSource, dims: _Dims, reading: Reading) -> Program:
    if source.config is not None:
        return read_model(source.config, dims, reading, None)
    if source.source is not None:
        _refuse_settings(reading)
        return read_script(source.source, dims, source.entry)
    if source.hub is not None:
        return _read_repository(source.hub, _find_in_repository(source.hub, source), dims, reading)
    if source.upload is not None:
        if not upload_path(source.upload).is_file():
            raise AxiscopeError("There is no upload with that id. Upload the file again.")
        return _read_file(upload_path(source.upload), dims, reading, source.entry, is_upload=True)
    assert source.path is not None
    if "\0" in source.path:
        raise AxiscopeError("A path cannot contain a NUL character.")
    try:
        if (path := Path(source.path)).is_dir():
            return _read_folder(path, dims, reading)
        return _read_file(path, dims, reading, source.entry, is_upload=False)
    except OSError as error:
        raise AxiscopeError(f"Cannot read {source.path}: {error.strerror}.") from None


def _find_in_repository(repo: str, source: ProgramSource, download: bool = True) -> _Found:
    """A checkpoint's config, unless the repository has an ONNX file and no safetensors of a model that we implement."""
    fetch_onnx = partial(hub.fetch_onnx, repo, source.file, source.revision, download)
    if source.file is not None:
        return _Found(fetch_onnx())
    path = None
    try:
        path = hub.fetch_config(repo, source.revision, download)
        config = read_json(path, f"The config.json of `{repo}`")
        read_architecture(config)
        snapshot = hub.Snapshot.beside(repo, path)
        config = with_files_beside(
            config, lambda file: snapshot.fetch(file, download=download) if snapshot.has(file) else None
        )
    except hub.FetchError:
        raise
    except AxiscopeError as refusal:
        try:
            return _Found(fetch_onnx(), refusal=refusal.message if path else None)
        except AxiscopeError as error:
            raise type(error)(
                f"`{repo}` does not open as a language model. {refusal.message} {error.message}"
            ) from None
    if _has_only_onnx(snapshot):
        return _Found(fetch_onnx(), None, snapshot.unanswered)
    return _Found(path, config, snapshot.unanswered)


def _has_only_onnx(snapshot: hub.Snapshot) -> bool:
    """Where the hub cannot say whether there are safetensors, only an ONNX file that is at hand stands in for them."""
    if any(map(snapshot.is_cached, WEIGHT_FILES)) or not any(map(snapshot.has, hub.ONNX_FILES)):
        return False
    if any(map(snapshot.has, WEIGHT_FILES)):
        return False
    return snapshot.unanswered.isdisjoint(WEIGHT_FILES) or any(map(snapshot.is_cached, hub.ONNX_FILES))


def _read_repository(repo: str, found: _Found, dims: _Dims, reading: Reading) -> Program:
    program = _read_snapshot(hub.Snapshot.beside(repo, found.path), found, dims, reading)
    if found.refusal:
        message = f"This is the ONNX file of `{repo}`, which does not open as a language model. {found.refusal}"
        return replace(program, diagnostics=(*program.diagnostics, Diagnostic("note", "model", message)))
    if not found.unanswered:
        return program
    files = ", ".join(f"`{file}`" for file in sorted(found.unanswered))
    message = (
        f"The hub cannot be reached, and the local cache does not say whether `{repo}` has {files}. "
        "This plan takes it to have none of them."
    )
    return replace(program, diagnostics=(*program.diagnostics, Diagnostic("warning", "model", message)))


def _read_snapshot(snapshot: hub.Snapshot, found: _Found, dims: _Dims, reading: Reading) -> Program:
    if found.config is not None:
        return read_model(found.config, dims, reading, snapshot)
    from axiscope.frontends.onnx import read_onnx  # The onnx package is slow to import, and only ONNX files need it.

    _refuse_settings(reading)
    return read_onnx(found.path, dims, snapshot.find_data)


def _read_folder(path: Path, dims: _Dims, reading: Reading) -> Program:
    if not (path / "config.json").is_file():
        raise AxiscopeError(f"Cannot read {path}: it is a directory, and a checkpoint's has a config.json.")
    config, folder = read_json(path / "config.json", str(path / "config.json")), Folder(path.resolve())
    return read_model(with_files_beside(config, folder.fetch), dims, reading, folder)


def _read_file(path: Path, dims: _Dims, reading: Reading, entry: str | None, is_upload: bool) -> Program:
    """An upload has no name, so the content decides."""
    with path.open("rb") as file:
        start = file.read(START_BYTES)
    refuse_other_kinds(start, "The file", "json", "onnx", "zip")
    kind, suffix = kind_of(start), path.suffix.lower()
    if kind == "json" or (kind, suffix) == ("other", ".json"):
        config = read_json(path, "The config")
        if path.name == hub.CONFIG_FILE:
            config = with_files_beside(config, Folder(path.parent).fetch)
        return read_model(config, dims, reading, None)
    _refuse_settings(reading)
    if kind == "zip":
        from axiscope.frontends.torch import is_export, read_export  # most plans need not wait for this import

        if is_export(path):
            return read_export(path, dims)
    if (kind, suffix) == ("other", ".pt2"):
        raise AxiscopeError("The file is not an archive of `torch.export.save`." if start else "The file is empty.")
    if kind != "other" or suffix == ".onnx":
        from axiscope.frontends.onnx import beside, read_onnx, read_onnx_archive

        if kind == "zip":
            return read_onnx_archive(path, dims)
        return read_onnx(path, dims, None if is_upload else beside(path))
    # The reader points at the first byte that is not UTF-8, and refuses a text that is too long.
    with path.open(encoding="utf-8", errors="surrogateescape") as text:
        return read_script(text.read(MAX_CHARACTERS + 1), dims, entry)


def _refuse_settings(reading: Reading) -> None:
    if reading.workload.has_cache:
        raise AxiscopeError(
            f"`{reading.workload.kind}` is for a language model's config or checkpoint. A script or a model's file has "
            "no cache that Axiscope knows of: plan it with the workload `forward`."
        )
    for field in ("dtype", "quantization"):
        if getattr(reading, field) is not None:
            raise AxiscopeError(
                f"`{field}` is for a config or a checkpoint. A script or a model's file states its own types."
            )
