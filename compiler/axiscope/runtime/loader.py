"""The shard loader, and the per-worker files that it can read."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from axiscope.errors import AxiscopeError
from axiscope.ir.dtensor import DTensor
from axiscope.ir.graph import Program
from axiscope.ir.types import DTYPES, Array
from axiscope.runtime.communicator import Communicator
from axiscope.runtime.executable import Load
from axiscope.runtime.routing import places, scatter
from axiscope.sharding.legalize import ShardedProgram, Step
from axiscope.sharding.loads import Loader

FORMAT = "axiscope-shards-1"


class ShardLoader:
    def __init__(
        self, program: Program, sharded: ShardedProgram, mode: Loader, folder: Path | None, communicator: Communicator
    ) -> None:
        self._program, self._sharded, self._communicator = program, sharded, communicator
        self._mode, self._folder = mode, folder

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
        files = {position: worker_file(self._sharded, step.tensor.mesh.devices[position]) for position in positions}
        return {position: _read(self._folder / name, step, position) for position, name in files.items()}


def worker_file(sharded: ShardedProgram, device: int) -> str:
    return f"worker-{sharded.devices.index(device):05}-of-{len(sharded.devices):05}.safetensors"


def _cut_digest(tensor: DTensor, position: int) -> str:
    """Two cuts can give shards of one shape, so a file says which elements it holds."""
    return hashlib.sha256(json.dumps([tensor.type, places(tensor)[position][0]]).encode()).hexdigest()[:16]


def _read(path: Path, step: Step, position: int) -> Array:
    name, again = step.node.name, "Run `axiscope shard` again with this request."
    try:
        with safetensors.safe_open(path, "numpy") as file:
            cuts = file.metadata() or {}
            if cuts.get("format") != FORMAT or f"cut:{name}" not in cuts:
                raise AxiscopeError(f"{path} has no shard of `{name}`. {again}")
            shard: Array = file.get_tensor(name)
    except FileNotFoundError:
        raise AxiscopeError(f"There is no {path}. {again}") from None
    except (OSError, safetensors.SafetensorError) as error:
        raise AxiscopeError(f"`{name}` cannot be read from {path}, which is damaged or truncated: {error}") from None
    local = step.tensor.local_type(step.tensor.mesh.coordinates()[position])
    if cuts[f"cut:{name}"] != _cut_digest(step.tensor, position) or (shard.shape, shard.dtype.name) != local:
        raise AxiscopeError(f"{path} holds `{name}` in another cut or type than this plan's. {again}")
    return np.require(shard, requirements=["C", "A"])


def write_shards(
    program: Program, sharded: ShardedProgram, folder: Path, progress: Callable[[float, str], None]
) -> list[Path]:
    """One safetensors file for each worker. Only one worker's share is read at a time."""
    steps = [sharded.placed[node] for node in program.stored]
    paths = []
    for number, device in enumerate(sharded.devices):
        progress(number / len(sharded.devices), f"Writing the shards of worker {number}")
        held = [(step, step.tensor.mesh.devices.index(device)) for step in steps if device in step.tensor.mesh.devices]
        shards = {
            step.node.name: scatter(step.tensor, program.stored[step.node](), [position])[position]
            for step, position in held
        }
        cuts = {f"cut:{step.node.name}": _cut_digest(step.tensor, position) for step, position in held}
        paths.append(folder / worker_file(sharded, device))
        try:
            safetensors.numpy.save_file(shards, paths[-1], {"format": FORMAT, **cuts})
        except safetensors.SafetensorError as error:
            raise AxiscopeError(f"{paths[-1]} cannot be written: {error}") from None
    return paths
