"""The shard loader, and the per-worker files that it can read."""

import contextlib
import hashlib
import itertools
import json
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from axiscope.errors import AxiscopeError
from axiscope.ir.dtensor import DTensor
from axiscope.ir.graph import Program
from axiscope.ir.placement import Entry, Placement
from axiscope.ir.types import DTYPES, Array
from axiscope.runtime.communicator import Communicator
from axiscope.runtime.executable import Load
from axiscope.runtime.routing import gather, places, scatter
from axiscope.sharding.grain import Grain
from axiscope.sharding.legalize import ShardedProgram, Step
from axiscope.sharding.loads import Loader
from axiscope.sharding.structure import Structure
from axiscope.system.storage import replacing

FORMAT = "axiscope-shards-1"
SAMPLES = 8
_AGAIN = "Run `axiscope shard` again with this request."


class ShardFolder(NamedTuple):
    path: Path
    has_originals: bool  # whether the checkpoint may be at hand, with no download
    question: str  # the `question_digest` of the request that reads them


def _source_digest(program: Program) -> str:
    """Of a few elements of every weight. That tells one checkpoint from another, and touches few pages."""
    digest = hashlib.sha256()
    for node in (node for node in program.stored if node not in program.stored_as):
        whole = program.stored[node]()
        digest.update(whole.flat[:: whole.size // SAMPLES + 1].tobytes())
    return digest.hexdigest()[:16]


def question_digest(request: Any) -> str:
    """Of what a user has asked for, as opposed to the cuts that one version of the planner makes of it."""
    return hashlib.sha256(json.dumps(request).encode()).hexdigest()[:16]


class ShardLoader:
    def __init__(
        self,
        program: Program,
        sharded: ShardedProgram,
        mode: Loader,
        folder: ShardFolder | None,
        communicator: Communicator,
    ) -> None:
        self._program, self._sharded, self._communicator = program, sharded, communicator
        self._mode, self._folder = mode, folder
        if folder:
            self._verify_source(folder)

    def _verify_source(self, folder: ShardFolder) -> None:
        paths = [folder.path / worker_file(self._sharded, device) for device in self._communicator.devices]
        sources = set()
        for path in paths:
            with _opened(path) as file:
                sources.add((file.metadata() or {}).get("source"))
        if folder.has_originals and self._communicator.is_first:
            with contextlib.suppress(AxiscopeError):  # the files are there to stand in for them
                sources.add(_source_digest(self._program))
        if len(set().union(*self._communicator.collect(sources))) > 1:
            raise AxiscopeError(f"The files in {folder.path} were not all cut from this checkpoint. {_AGAIN}")

    def load(self, instruction: Load) -> dict[int, Array]:
        step, positions = instruction.step, list(instruction.results)
        if step.node.op == "constant":
            return scatter(step.tensor, step.node.attributes["value"], positions)
        if self._mode == "load_param_on_worker0":
            return self._communicator.from_worker0(step.tensor, self.load_param_on_worker0(step))
        return self.load_sharded_params(step, positions) if positions else {}

    def load_param_on_worker0(self, step: Step) -> Array:
        """The whole tensor on worker 0, and an empty array on the others."""
        dtype = DTYPES[step.node.type.dtype]
        return np.array(self._program.stored[step.node]() if self._communicator.is_first else (), dtype, order="C")

    def load_sharded_params(self, step: Step, positions: list[int]) -> dict[int, Array]:
        """Only the slices that these devices hold."""
        if self._folder is None:
            return scatter(step.tensor, self._program.stored[step.node](), positions)
        paths = [self._folder.path / worker_file(self._sharded, device) for device in step.tensor.mesh.devices]
        try:
            return {position: _read(paths[position], step.node.name, step.tensor, position) for position in positions}
        except AxiscopeError:
            if (whole := self._reassembled(step, paths, self._folder.question)) is None:
                raise
            return scatter(step.tensor, whole, positions)

    def _reassembled(self, step: Step, paths: list[Path], question: str) -> Array | None:
        """The whole weight, from the files of a version that cut it in another way for the same request."""
        node, mesh = self._program.stored_as.get(step.node, step.node), step.tensor.mesh
        with _opened(paths[0]) as file:
            first = file.metadata() or {}
        if first.get("question", question) != question:
            return None
        entries: list[Entry] = ["R", *range(node.type.rank)]
        for axes in itertools.product(entries, repeat=mesh.rank):
            old = DTensor(node.type, mesh, self._grain.shards(node, Placement(axes), mesh.shape))
            if _cut_digest(old, 0) == first.get(f"cut:{node.name}"):
                with contextlib.suppress(AxiscopeError):
                    return gather(old, {at: _read(path, node.name, old, at) for at, path in enumerate(paths)})
        return None

    @cached_property
    def _grain(self) -> Grain:
        return Grain(Structure(self._program.graph))


def worker_file(sharded: ShardedProgram, device: int) -> str:
    return f"worker-{sharded.devices.index(device):05}-of-{len(sharded.devices):05}.safetensors"


def _cut_digest(tensor: DTensor, position: int) -> str:
    """Two cuts can give shards of one shape, so a file says which elements it holds."""
    return hashlib.sha256(json.dumps([tensor.type, places(tensor)[position][0]]).encode()).hexdigest()[:16]


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except FileNotFoundError:
        raise AxiscopeError(f"There is no {path}. {_AGAIN}") from None
    except (OSError, safetensors.SafetensorError) as error:
        raise AxiscopeError(f"{path} is damaged or truncated: {error}") from None


def _read(path: Path, name: str, tensor: DTensor, position: int) -> Array:
    with _opened(path) as file:
        cuts = file.metadata() or {}
        if cuts.get("format") != FORMAT or f"cut:{name}" not in cuts:
            raise AxiscopeError(f"{path} has no shard of `{name}`. {_AGAIN}")
        shard: Array = file.get_tensor(name)
    local = tensor.local_type(tensor.mesh.coordinates()[position])
    if cuts[f"cut:{name}"] != _cut_digest(tensor, position) or (shard.shape, shard.dtype.name) != local:
        raise AxiscopeError(f"{path} holds `{name}` in another cut or type than this plan's. {_AGAIN}")
    return np.require(shard, requirements=["C", "A"])


def write_shards(
    program: Program, sharded: ShardedProgram, folder: Path, question: str, progress: Callable[[float, str], None]
) -> list[Path]:
    """One safetensors file for each worker. Only one worker's share is read at a time.

    Older files are replaced only once all are written, since a mixture of two sets would not load.
    """
    steps, source = [sharded.placed[node] for node in program.stored], _source_digest(program)
    paths = [folder / worker_file(sharded, device) for device in sharded.devices]
    try:
        with contextlib.ExitStack() as drafts:
            for number, (device, path) in enumerate(zip(sharded.devices, paths, strict=True)):
                progress(number / len(paths), f"Writing the shards of worker {number}")
                shards, cuts = _share_of(device, program, steps)
                draft = drafts.enter_context(replacing(path))
                safetensors.numpy.save_file(
                    shards, draft, {"format": FORMAT, "source": source, "question": question, **cuts}
                )
    except safetensors.SafetensorError as error:
        raise AxiscopeError(f"{path} cannot be written: {error}") from None
    except OSError as error:
        raise AxiscopeError(f"{error.filename} cannot be written: {error.strerror}.") from None
    return paths


def _share_of(device: int, program: Program, steps: list[Step]) -> tuple[dict[str, Array], dict[str, str]]:
    """A worker's slices, and the metadata that says how they were cut."""
    held = [(step, step.tensor.mesh.devices.index(device)) for step in steps if device in step.tensor.mesh.devices]
    shards = {
        step.node.name: scatter(step.tensor, program.stored[step.node](), [position])[position]
        for step, position in held
    }
    return shards, {f"cut:{step.node.name}": _cut_digest(step.tensor, position) for step, position in held}
