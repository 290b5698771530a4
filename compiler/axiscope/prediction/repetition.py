"""Contractions that several devices compute alike, which is work that a mesh axis fails to share."""

from collections import Counter, defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from axiscope.ir.form import Form
from axiscope.ir.graph import Diagnostic, Node
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.types import Array
from axiscope.prediction.cost import Prediction
from axiscope.prediction.work import local_flops, whole_flops
from axiscope.sharding.choices import Splits

WARNED_SHARE = 0.1  # of the FLOPs of all contractions; a smaller one is a note


class Repetition(NamedTuple):
    flops: int  # what the device that repeats most would be spared if the work were shared
    diagnostics: list[Diagnostic]


def find_repetition(prediction: Prediction) -> Repetition:
    alike = {key: nodes for key, nodes in prediction.ops.items() if key[0].is_contraction}
    spared, total = np.zeros(len(prediction.devices.ids)), 0
    repeated: dict[tuple[str, int, bool], Counter[Node]] = defaultdict(Counter)
    for (form, splits, mesh, times, *_), nodes in alike.items():
        total += len(nodes) * (flops := round(times * whole_flops(form)))
        for position, split in enumerate(splits):
            if mesh.shape[position] > 1 and not (split and split.cut.is_partition) and form.result.size:
                repeated[mesh.names[position], mesh.shape[position], not split].update(dict.fromkeys(nodes, flops))
        spared += len(nodes) * times * prediction.devices.spread(mesh, _surplus(form, splits, mesh))
    return Repetition(
        round(spared.max(initial=0)), [_diagnostic(*axis, work, total) for axis, work in repeated.items()]
    )


@lru_cache(maxsize=1 << 12)
def _surplus(form: Form, splits: Splits, mesh: DeviceMesh) -> Array:
    """Per device. If every mesh axis divides a loop, nothing is repeated but small work such as scaling each term."""
    if all(size == 1 or (split and split.cut.is_partition) for size, split in zip(mesh.shape, splits, strict=True)):
        return np.zeros(())
    done = np.broadcast_to(local_flops(form, splits, mesh), mesh.shape)
    return np.asarray(done * max(1 - whole_flops(form) / max(done.sum(), 1), 0))


def _diagnostic(axis: str, devices: int, is_whole: bool, work: Counter[Node], total: int) -> Diagnostic:
    ((largest, _),) = work.most_common(1)
    share = work.total() / total if total else 0
    which = f"{len(work):,} ops, such as `{largest.name}`" if len(work) > 1 else f"`{largest.name}`"
    problem = (
        f"The {devices:,} devices along the mesh axis `{axis}` all repeat {which}, since that axis splits none of "
        f"{'their' if len(work) > 1 else 'its'} loops"
        if is_whole
        else f"Devices along the mesh axis `{axis}` that hold the same heads repeat parts of {which}"
    )
    amount = "under 1%" if share < 0.01 else f"{share:.0%}"
    message = f"{problem}. Unsharded, that is {amount} of the FLOPs in matmuls, convolutions and attention."
    return Diagnostic("warning" if share >= WARNED_SHARE else "note", "repeated", message, largest.name)
