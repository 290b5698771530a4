"""The usual ways to shard a decoder, as ordinary meshes and rules."""

import math
from typing import Any, NamedTuple

from axiscope.frontends.huggingface.architecture import Architecture
from axiscope.frontends.huggingface.decoder import HEAD, modules_of

DEFAULT_DEVICES = 8


class _Scheme(NamedTuple):
    axis: str
    title: str
    lesson: str


_SCHEMES = {
    "data": _Scheme("dp", "data", "Each device has all the weights and a share of the batch, and sends nothing."),
    "tensor": _Scheme("tp", "tensor", "Heads, the MLP's width and the vocabulary are split: two all-reduces a layer."),
    "sequence": _Scheme(
        "tp",
        "sequence",
        "As tensor parallel, with the tokens split between blocks: each all-reduce becomes a reduce-scatter and an "
        "all-gather.",
    ),
    "fully_sharded": _Scheme(
        "fsdp", "fully sharded", "The batch and the weights are split, and each weight is gathered where it is used."
    ),
}
_MIXES = (
    ("data", "tensor"),
    ("data", "sequence"),
    ("fully_sharded", "tensor"),
    ("fully_sharded", "sequence"),
    ("data", "fully_sharded"),
)


def list_presets(architecture: Architecture, devices: int, batch: int) -> list[dict[str, Any]]:
    """A mix needs a number of devices that is not prime. Its inner axis is the larger."""
    devices = DEFAULT_DEVICES if devices == 1 else devices
    outer = max(size for size in range(1, math.isqrt(devices) + 1) if devices % size == 0)
    grids = [{name: devices} for name in _SCHEMES]
    grids += [{first: outer, second: devices // outer} for first, second in _MIXES if outer > 1]
    return [_preset(architecture, grid, batch) for grid in grids]


def _preset(architecture: Architecture, grid: dict[str, int], batch: int) -> dict[str, Any]:
    columns = [_rules(architecture, name) for name in grid]
    patterns = dict.fromkeys(pattern for column in columns for pattern in column)
    lessons = [f"On {_SCHEMES[name].axis}: " * (len(grid) > 1) + _SCHEMES[name].lesson for name in grid]
    sharers = math.prod(size for name, size in grid.items() if name in ("data", "fully_sharded"))
    if batch < sharers:
        lessons.append(f"A batch of {batch} is too small to split {sharers} ways: set `batch` to {sharers} or more.")
    return {
        "name": "_".join(grid),
        "title": f"{' × '.join(_SCHEMES[name].title for name in grid)} parallel".capitalize(),
        "lesson": " ".join(lessons),
        "mesh": [[_SCHEMES[name].axis, size] for name, size in grid.items()],
        "shard": [[pattern, ", ".join(column.get(pattern, "?") for column in columns)] for pattern in patterns],
    }


def _rules(architecture: Architecture, scheme: str) -> dict[str, str]:
    """For one mesh axis."""
    if scheme == "data":
        return {"input_ids": "S[0]"}
    modules = modules_of(architecture)
    outputs, inputs = f"S[{modules.output_axis}]", f"S[{1 - modules.output_axis}]"
    widening = [f"*.{name}.weight" for names in modules.widening for name in names]
    narrowing = [f"*.{name}.weight" for name in modules.narrowing]
    tables = [f"*.{modules.embedding}.weight", *([] if architecture.is_tied else [HEAD])]
    if scheme == "fully_sharded":
        # These are the axes that tensor parallelism leaves whole, so that the two mix.
        weights = dict.fromkeys(widening, inputs) | dict.fromkeys(narrowing, outputs) | dict.fromkeys(tables, "S[1]")
        return {"input_ids": "S[0]"} | weights | {"*.matrix": "R", f"*.{modules.embedding}.output": "S[0]"}
    weights = dict.fromkeys(widening, outputs) | dict.fromkeys(narrowing, inputs) | dict.fromkeys(tables, "S[0]")
    if scheme == "tensor":
        return weights
    # Left alone, long sequences would keep their split through the blocks, since the weights are cheaper to gather.
    whole = ["input_ids", *(f"*.{name}.output" for name in modules.norms)]
    return (
        weights
        | {"*.residual": "S[1]"}
        | dict.fromkeys(whole, "R")
        | dict.fromkeys(["*.merged_heads", "*.activated"], "S[2]")
    )
