"""The plan as PyTorch device meshes and DTensor placements."""

from dataclasses import replace

import numpy as np

from axiscope.export.blocks import Blocks, blocks_of, chunks, counts_of, splitting
from axiscope.export.subject import Export, Subject
from axiscope.export.tables import Tables
from axiscope.export.text import comments
from axiscope.export.torch_styles import IMPORTS, parallelize
from axiscope.export.tp_plan import tp_plan
from axiscope.ir.dtensor import DTensor, Shard
from axiscope.ir.mesh import DeviceMesh

_IMPORTS = """
import functools
import re

import torch
from torch.distributed.device_mesh import DeviceMesh
{}from torch.distributed.tensor import Replicate, Shard, distribute_tensor

DEVICE_TYPE = "cuda" if torch.cuda.is_available() else "cpu"

"""
_FUNCTIONS = '''

@functools.cache
def meshes():
    """An id is a rank. Every rank calls this, after `torch.distributed.init_process_group`."""
    ranks, needed = torch.distributed.get_world_size(), max(max(ids) for ids, _, _ in MESHES) + 1
    if ranks < needed:
        raise RuntimeError(f"The plan needs {needed} ranks, and the job has {ranks}.")
    return [DeviceMesh(DEVICE_TYPE, torch.tensor(ids).view(shape), mesh_dim_names=axes) for ids, shape, axes in MESHES]


def mesh_of(name):
    return meshes()[find(STAGES, name, 0)]


def place(name, tensor):
    """Distribute an input or a weight. Every rank calls this, and the values are those of the mesh's first rank."""
    return distribute_tensor(tensor, mesh_of(name), find(PARAMETERS, name))


def constrain(name, x, operand=None):
    """Redistribute the activation `name`, or else that operand of the op that makes it."""
    return x.redistribute(mesh_of(name), find(ACTIVATIONS, name) if operand is None else find(OPERANDS, name)[operand])
'''
_REORDER = '''

def place_reordered(name, tensor):
    """As `place`, but each rank gets the plan's own share. This is for code that works on `to_local()`."""
    placements, cuts = find(REORDERED, name, None) or (find(PARAMETERS, name), {})
    for axis, blocks in cuts.items():
        padded = torch.cat([tensor, torch.zeros_like(tensor.narrow(axis, 0, 1))], axis)
        tensor = padded.index_select(axis, torch.tensor(order(blocks, tensor.shape[axis]), device=tensor.device))
    return distribute_tensor(tensor, mesh_of(name), placements)
'''
_STAGES = "DTensor does not move a tensor between meshes. The plan's transfers are yours to send and receive."


class _Torch:
    name = "DTensor"
    other_mesh = "Its ids are sorted, so ranks swap shares: PyTorch's collectives take a group's ranks in that order."
    unordered = (
        "It cuts an axis as `torch.chunk` does. So collectives may differ from the plan's, and DTensor may refuse "
        "a view into heads."
    )

    def mesh(self, mesh: DeviceMesh) -> DeviceMesh:
        grid = np.reshape(mesh.devices, mesh.shape)
        ascends = all((np.diff(grid, axis=axis) > 0).all() for axis in range(mesh.rank))
        return mesh if ascends else replace(mesh, devices=tuple(sorted(mesh.devices)))

    def spell(self, tensor: DTensor, arrives: bool) -> str:
        entries = (f"Shard({entry.axis})" if isinstance(entry, Shard) else "Replicate()" for entry in tensor.layout)
        return f"[{', '.join(entries)}]"

    def other_cuts(self, tensor: DTensor) -> dict[int, Blocks]:
        return {
            axis: blocks
            for axis, positions in splitting(tensor).items()
            if (blocks := blocks_of(tensor, positions)) != chunks(tensor.type.shape[axis], counts_of(tensor, positions))
        }


def write_dtensor(subject: Subject) -> Export:
    tables = Tables(subject, _Torch())
    styles, remarks = tp_plan(subject) if subject.program.model else ("", [])
    function, advice = parallelize(subject) if subject.program.model else ("", [])
    notes = (*tables.notes(), *advice, *[_STAGES] * (len(subject.meshes) > 1), *remarks)
    title = (
        "A sharding plan for PyTorch, from Axiscope. Import it, `place` the parameters, `constrain` the activations."
    )
    if function:
        title = "A sharding plan for PyTorch, from Axiscope. Import it, and call `parallelize(model, mesh)`."
    start = _IMPORTS.format(IMPORTS * bool(function)) + f"\n{function}" * bool(function)
    code = start + styles + tables.code() + _FUNCTIONS + _REORDER * tables.has_reorderings
    return Export("plan_dtensor.py", "text/x-python", comments(title, notes) + code, notes)
