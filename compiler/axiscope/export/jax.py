"""The plan as JAX meshes and partition specs."""

import math
import re

from axiscope.export.blocks import Blocks, blocks_of, counts_of, even_chunks, outermost_first, splitting
from axiscope.export.subject import Export, Subject
from axiscope.export.tables import Tables
from axiscope.export.text import comments, quoted
from axiscope.ir.dtensor import DTensor
from axiscope.ir.mesh import DeviceMesh

_IMPORTS = """
import functools
import re

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

"""
_FUNCTIONS = '''

@functools.cache
def meshes():
    """An id is a position in `jax.devices()`. To try this on one CPU, set JAX_NUM_CPU_DEVICES."""
    devices, needed = np.array(jax.devices()), max(max(ids) for ids, _, _ in MESHES) + 1
    if len(devices) < needed:
        raise RuntimeError(f"The plan needs {needed} devices, and JAX has {len(devices)}.")
    return [Mesh(devices[ids].reshape(shape), names) for ids, shape, names in MESHES]


def sharding(name, spec):
    return NamedSharding(meshes()[find(STAGES, name, 0)], spec)


def place(name, array):
    """Put an input or a weight on the devices."""
    return jax.device_put(array, sharding(name, find(PARAMETERS, name)))


def constrain(name, x, operand=None):
    """Inside `jax.jit`: pin the activation `name`, or else that operand of the op that makes it."""
    spec = find(ACTIVATIONS, name) if operand is None else find(OPERANDS, name)[operand]
    return jax.lax.with_sharding_constraint(x, sharding(name, spec))
'''
_HAND_OVER = '''

def hand_over(name, x, operand):
    """Outside `jax.jit`: move an operand to the mesh of the op that makes `name`."""
    return jax.device_put(x, sharding(name, find(OPERANDS, name)[operand]))
'''
_REORDER = '''

def place_reordered(name, array):
    """As `place`, but each device gets the plan's own share. This is for code under `jax.shard_map`."""
    spec, cuts = find(REORDERED, name, None) or (find(PARAMETERS, name), {})
    for axis, blocks in cuts.items():
        padded = np.concatenate([array, np.zeros_like(np.take(array, [0], axis))], axis)
        array = np.take(padded, order(blocks, array.shape[axis]), axis)
    return jax.device_put(array, sharding(name, spec))
'''
_STAGES = "A jitted function runs on one mesh. Write one for each stage, and call `hand_over` between them."


class _Jax:
    name = "JAX"
    other_mesh = "Its axes are called m0, m1 and so on, since XLA can abort on a name that is not plain ASCII."
    unordered = (
        "It cuts an axis into equal blocks, and where the devices do not divide the axis it splits it less or not "
        "at all. So memory and collectives may differ from the plan's."
    )

    def mesh(self, mesh: DeviceMesh) -> DeviceMesh:
        is_plain = all(re.fullmatch(r"[\w .-]+", name, re.ASCII) for name in mesh.names)
        return mesh if is_plain else DeviceMesh.create(mesh.shape, devices=mesh.devices)

    def spell(self, tensor: DTensor, arrives: bool) -> str:
        entries, axis_names = ["None"] * tensor.type.rank, self.mesh(tensor.mesh).names
        for axis, positions in splitting(tensor).items():
            positions = outermost_first(tensor, positions)
            # JAX pads what it computes, but refuses an array that arrives uneven.
            while arrives and tensor.type.shape[axis] % math.prod(counts_of(tensor, positions)):
                positions = positions[:-1]
            names = ", ".join(quoted(axis_names[position]) for position in positions)
            entries[axis] = f"({names})" if len(positions) > 1 else names or "None"
        return f"P({', '.join(entries)})"

    def other_cuts(self, tensor: DTensor) -> dict[int, Blocks]:
        found = {}
        for axis, positions in splitting(tensor).items():
            blocks = blocks_of(tensor, outermost_first(tensor, positions))
            if blocks != even_chunks(tensor.type.shape[axis], counts_of(tensor, positions)):
                found[axis] = blocks
        return found


def write_jax(subject: Subject) -> Export:
    tables, has_stages = Tables(subject, _Jax()), len(subject.meshes) > 1
    notes = (*tables.notes(), *[_STAGES] * has_stages)
    title = "A sharding plan for JAX, from Axiscope. Import it, `place` the parameters and `constrain` the activations."
    code = _IMPORTS + tables.code() + _FUNCTIONS + _HAND_OVER * has_stages + _REORDER * tables.has_reorderings
    return Export("plan_jax.py", "text/x-python", comments(title, notes) + code, notes)
