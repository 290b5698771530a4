"""A checkpoint's weights: its files, and which of their tensors make each weight."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from axiscope.errors import AxiscopeError
from axiscope.frontends.huggingface.architecture import Architecture
from axiscope.frontends.huggingface.config import read_json
from axiscope.frontends.huggingface.modules import HEAD
from axiscope.frontends.huggingface.names import short_name
from axiscope.frontends.huggingface.places import Entry, read_header
from axiscope.frontends.huggingface.quantization import read_quantization, title_of
from axiscope.frontends.huggingface.sources import Source, is_spare, sources_of
from axiscope.frontends.huggingface.unpacking import Reader, is_stored, reader_of
from axiscope.frontends.kinds import PICKLE_REFUSAL
from axiscope.ir.graph import Node
from axiscope.ir.types import Array, Shape

WEIGHT_FILES = _SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_PICKLES = ("pytorch_model.bin", "pytorch_model.bin.index.json", "model.pt", "consolidated.00.pth")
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


class Checkpoint:
    """`config` is the text model's, and says how the files are quantised."""

    def __init__(
        self, files: Files, weights: Collection[Node], architecture: Architecture, config: Mapping[str, Any]
    ) -> None:
        self.files, self._weights, self._architecture, self._config = files, weights, architecture, config
        self._places: dict[str, tuple[Source, list[Reader]]] = {}
        self.unused: list[str] = []  # after `fetch`: the modules, such as later layers, that no weight came from

    def read(self, name: str) -> Array:
        """A new memory map in the file's own type, unless the weight has to be widened or put together."""
        self.fetch(lambda share, stage: None)
        source, readers = self._places[name]
        with _reading(f"`{name}`"):
            return source.join([read() for read in readers])

    def fetch(self, progress: Callable[[float, str], None]) -> None:
        if self._places:
            return
        entries, blocks = dict[str, Entry](), self._scale_blocks()
        with _reading("The checkpoint"):
            for file, path, listed in self._downloads(progress):
                for name, entry in read_header(file, path).items():
                    # Only the index says which copy counts, where an older one was left in another file.
                    if listed is None or listed.get(name) == file:
                        entries[short_name(name)] = entry
            self._places = self._locate(entries, blocks)

    def _scale_blocks(self) -> list[Shape]:
        """Refuses a format that does not run, before anything is downloaded."""
        quantization = read_quantization(self._config)
        packings = [group.packing for group in quantization.groups] if quantization else []
        for title in map(title_of, packings):
            if not title.startswith(("FP8", "MXFP4")):
                raise AxiscopeError(
                    f"The checkpoint is quantised as {title}, which Axiscope plans but does not run. To run on random "
                    "weights, open its config.json, or the shrunken model."
                )
        return [packing.block for packing in packings]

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

    def _locate(self, entries: dict[str, Entry], blocks: list[Shape]) -> dict[str, tuple[Source, list[Reader]]]:
        def readers(node: Node, source: Source) -> Iterator[Reader]:
            for name in source.names:
                if not is_stored(name, entries):
                    raise AxiscopeError(f"The checkpoint has no tensor `{name}`, which is a part of `{node.name}`.")
                yield reader_of(name, name if source.names[1:] else node.name, source.shape, entries, blocks)

        places = {}
        for node in self._weights:
            # A tied embedding may be stored under either name, or under both.
            ways = sources_of(node, self._architecture, lambda name: name in entries and entries[name].get("shape"))
            sources = [source for source in ways if is_stored(source.names[0], entries)]
            if not sources:
                hint = " If the head is the embedding, set `tie_word_embeddings` to true." if node.name == HEAD else ""
                raise AxiscopeError(f"The checkpoint has no tensor `{node.name}`.{hint}")
            copies = [list(readers(node, source)) for source in sources[: 1 + len(node.aliases)]]
            if len(copies) > 1 and not _are_equal(copies[0][0], copies[1][0]):
                raise AxiscopeError(
                    f"The config ties `{HEAD}` to `{node.name}`, and the checkpoint holds different values for them. "
                    "Set `tie_word_embeddings` to false."
                )
            places[node.name] = sources[0], copies[0]
        # Other heads and later layers may be left over. Within a module that is used, nothing may.
        used = {_outer_module(short_name(node.name)) for node in self._weights} | {_outer_module(HEAD)}
        left = [name for name in entries if not is_spare(name, self._architecture)]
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


def _are_equal(first: Reader, second: Reader) -> bool:
    """Each stretch is mapped anew, so that neither table is ever resident whole."""
    stretches = (slice(row, row + _COMPARED_ROWS) for row in range(0, len(first()), _COMPARED_ROWS))
    return all(
        np.array_equal(first()[rows].astype(np.float32), second()[rows].astype(np.float32)) for rows in stretches
    )
