"""A checkpoint's weights: where each lies in its safetensors files, and memory maps of them."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from axiscope.errors import AxiscopeError
from axiscope.frontends.huggingface.architecture import Architecture
from axiscope.frontends.huggingface.config import read_json
from axiscope.frontends.huggingface.modules import HEAD
from axiscope.frontends.huggingface.sources import Source, is_spare, short_name, sources_of
from axiscope.frontends.kinds import PICKLE_REFUSAL, START_BYTES, refuse_other_kinds
from axiscope.ir.graph import Node
from axiscope.ir.types import DTYPES, Array, Shape, TensorType

WEIGHT_FILES = _SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_PICKLES = ("pytorch_model.bin", "pytorch_model.bin.index.json", "model.pt", "consolidated.00.pth")
_DTYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_METADATA = "__metadata__"  # the one entry of a header that is no tensor
_COMPARED_ROWS = 1024


class Files(Protocol):
    """A folder, or one commit of a repository."""

    def has(self, file: str) -> bool | None:
        """None if that cannot be found out."""

    def fetch(self, file: str, progress: Callable[[float], None] | None = None) -> Path | None:
        """Its local path, or None if there is no such file."""


@dataclass(frozen=True)
class Folder:
    path: Path

    def has(self, file: str) -> bool:
        return (self.path / file).is_file()

    def fetch(self, file: str, progress: Callable[[float], None] | None = None) -> Path | None:
        return self.path / file if self.has(file) else None


class _Entry(NamedTuple):
    """A tensor as a file's header describes it, not yet checked."""

    file: str
    path: Path
    data_start: int
    fields: Any


class _Place(NamedTuple):
    path: Path
    offset: int
    type: TensorType

    def mapped(self) -> Array:
        shape, dtype = self.type
        return np.memmap(self.path, np.uint8, "r", self.offset, self.type.bytes).view(DTYPES[dtype]).reshape(shape)


class Checkpoint:
    def __init__(self, files: Files, weights: Collection[Node], architecture: Architecture) -> None:
        self.files, self._weights, self._architecture = files, weights, architecture
        self._places: dict[str, tuple[Source, list[_Place]]] = {}
        self.unused: list[str] = []  # after `fetch`: the modules, such as later layers, that no weight came from

    def read(self, name: str) -> Array:
        """In the file's own type. It is a new memory map, unless the weight has to be put together."""
        self.fetch(lambda share, stage: None)
        source, places = self._places[name]
        with _reading(f"`{name}`"):
            return source.join([place.mapped() for place in places])

    def fetch(self, progress: Callable[[float, str], None]) -> None:
        if self._places:
            return
        entries: dict[str, _Entry] = {}
        with _reading("The checkpoint"):
            for file, path, listed in self._downloads(progress):
                for name, entry in _read_header(file, path).items():
                    # Only the index says which copy counts, where an older one was left in another file.
                    if listed is None or listed.get(name) == file:
                        entries[short_name(name)] = entry
            self._places = self._locate(entries)

    def _downloads(self, progress: Callable[[float, str], None]) -> Iterator[tuple[str, Path, dict[str, str] | None]]:
        def fetch(file: str, done: int, count: int) -> Path | None:
            return self.files.fetch(file, lambda share: progress((done + share) / count, f"Downloading {file}"))

        # Asked in this order, a cached index serves while the hub cannot be reached.
        if (self.files.has(_SINGLE) or not self.files.has(_INDEX)) and (path := fetch(_SINGLE, 0, 1)):
            yield _SINGLE, path, None
            return
        if (index := self.files.fetch(_INDEX)) is None:
            if pickled := next(filter(self.files.has, _PICKLES), None):
                raise AxiscopeError(f"The checkpoint's weights are in `{pickled}`. {PICKLE_REFUSAL}")
            raise AxiscopeError(
                f"The checkpoint has no `{_SINGLE}` and no `{_INDEX}`. To run on random weights, open its config.json."
            )
        listed = read_json(index, f"`{_INDEX}`").get("weight_map")
        if not isinstance(listed, dict) or not all(
            isinstance(file, str) and re.fullmatch(r"\w[\w .+=()@-]{0,180}\.safetensors", file)
            for file in listed.values()
        ):
            raise AxiscopeError(f"The `weight_map` of `{_INDEX}` must give each tensor a .safetensors file beside it.")
        first_tensors = {file: name for name, file in reversed(listed.items())}
        for done, file in enumerate(sorted(first_tensors)):
            if (path := fetch(file, done, len(first_tensors))) is None:
                raise AxiscopeError(f"The checkpoint lacks `{file}`, which holds `{first_tensors[file][:200]}`.")
            yield file, path, listed

    def _locate(self, entries: dict[str, _Entry]) -> dict[str, tuple[Source, list[_Place]]]:
        places = {}
        for node in self._weights:
            # A tied embedding may be stored under either name, or under both.
            ways = list(sources_of(node, self._architecture, lambda name: _shape_of(entries.get(name))))
            sources = [source for source in ways if source.names[0] in entries]
            if not sources:
                hint = " If the head is the embedding, set `tie_word_embeddings` to true." if node.name == HEAD else ""
                raise AxiscopeError(f"The checkpoint has no tensor `{node.name}`.{hint}")
            copies = [_places(node, source, entries) for source in sources[: 1 + len(node.aliases)]]
            if len(copies) > 1 and not _are_equal(copies[0][0], copies[1][0]):
                raise AxiscopeError(
                    f"The config ties `{HEAD}` to `{node.name}`, and the checkpoint holds different values for them. "
                    "Set `tie_word_embeddings` to false."
                )
            places[node.name] = sources[0], copies[0]
        # Other heads and later layers may be left over. Within a module that is used, nothing may.
        used = {_outer_module(short_name(node.name)) for node in self._weights} | {_outer_module(HEAD)}
        left = [name for name in entries if name != _METADATA and not is_spare(name, self._architecture)]
        for name in left:
            if _outer_module(name) in used:
                raise AxiscopeError(f"The checkpoint has a tensor `{name[:200]}`, for which the config has no place.")
        # By length first, so that layer 9 comes before layer 10.
        self.unused = sorted(set(map(_outer_module, left)), key=lambda module: (len(module), module))
        return places


def _outer_module(name: str) -> str:
    """`layers.3` or `norm`."""
    first, second, *_ = *name.split(".", 2), ""
    return f"{first}.{second}" if second.isdigit() else first


@contextmanager
def _reading(subject: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AxiscopeError(f"{subject} cannot be read: {error.strerror}.") from None
    except ValueError:
        raise AxiscopeError(f"{subject} cannot be read: a file has changed since it was opened.") from None


def _read_header(file: str, path: Path) -> dict[str, _Entry]:
    """A file starts with the length of a JSON object that describes its tensors. Their data follows it."""
    with path.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        try:
            header = json.loads(stream.read(length)) if length <= _MAX_HEADER_BYTES else None
        except (ValueError, RecursionError):
            header = None
        if not isinstance(header, dict):
            stream.seek(0)
            refuse_other_kinds(stream.read(START_BYTES), f"`{file}`", "safetensors")
            raise AxiscopeError(f"`{file}` is not a safetensors file, or its header is truncated.")
    return {name: _Entry(file, path, 8 + length, fields) for name, fields in header.items()}


def _shape_of(entry: _Entry | None) -> Any:
    return entry.fields.get("shape") if entry and isinstance(entry.fields, dict) else None


def _places(node: Node, source: Source, entries: dict[str, _Entry]) -> list[_Place]:
    """Takes them out of `entries`."""
    if missing := next((name for name in source.names if name not in entries), None):
        raise AxiscopeError(f"The checkpoint has no tensor `{missing}`, which is a part of `{node.name}`.")
    is_whole = len(source.names) == 1
    return [_place(node.name if is_whole else name, source.shape, entries.pop(name)) for name in source.names]


def _place(name: str, wanted: Shape, entry: _Entry) -> _Place:
    subject = f"`{name}` in `{entry.file}`"
    match entry.fields:
        case {"dtype": str(code), "shape": list(shape), "data_offsets": [int(start), int(stop)]} if start >= 0:
            pass
        case _:
            raise AxiscopeError(f"{subject} has a damaged description.")
    if code not in _DTYPES:
        raise AxiscopeError(f"{subject} is stored as {code[:20]}. Axiscope reads {', '.join(_DTYPES.values())}.")
    if tuple(shape) != wanted:
        raise AxiscopeError(f"{subject} has the shape {shape[:8]}, and the config needs {list(wanted)}.")
    type = TensorType(wanted, _DTYPES[code])
    if stop - start != type.bytes or entry.data_start + stop > entry.path.stat().st_size:
        raise AxiscopeError(f"{subject} is truncated or damaged. Download or save the file again.")
    return _Place(entry.path, entry.data_start + start, type)


def _are_equal(first: _Place, second: _Place) -> bool:
    """Each stretch is mapped anew, so that neither table is ever resident whole."""
    stretches = (slice(row, row + _COMPARED_ROWS) for row in range(0, first.type.shape[0], _COMPARED_ROWS))
    return all(
        np.array_equal(first.mapped()[rows].astype(np.float32), second.mapped()[rows].astype(np.float32))
        for rows in stretches
    )
