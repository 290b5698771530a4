"""The shard loader as part of the program: the calls that bring each weight to the devices that hold it."""

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from axiscope.ir.dtensor import DTensor
from axiscope.ir.graph import Program
from axiscope.sharding.legalize import Step
from axiscope.sharding.volume import fullest, held_bytes

Loader = Literal["load_sharded_params", "load_param_on_worker0"]


class WeightLoad(NamedTuple):
    calls: tuple[str, ...]
    read_bytes: int  # by the worker that reads most
    sent_bytes: int  # by worker 0


def weight_load(program: Program, step: Step, loader: Loader, first_device: int) -> WeightLoad:
    """A weight that the program does not store is given to worker 0 with the inputs of each run."""
    tensor, is_stored = step.tensor, step.node in program.stored
    if is_stored and loader == "load_sharded_params":
        return WeightLoad((loader,), fullest(tensor)[0], 0)
    sent = _sent_to_others(tensor, first_device)
    spread = "scatter_from_worker0" if tensor.shards else "broadcast_from_worker0"
    return WeightLoad((loader, spread), step.node.bytes, sent) if is_stored else WeightLoad((spread,), 0, sent)


@lru_cache(maxsize=1 << 10)
def _sent_to_others(tensor: DTensor, first_device: int) -> int:
    held = np.broadcast_to(held_bytes(tensor), tensor.mesh.shape).ravel()
    return int(held[np.not_equal(tensor.mesh.devices, first_device)].sum())
