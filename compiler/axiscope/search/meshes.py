"""The meshes to try for a number of devices, and names for their axes."""

from collections import Counter

from axiscope.ir.dtensor import DTensor, Shard
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.types import Shape
from axiscope.sharding.partition import Partition


def mesh_shapes(devices: int, devices_per_node: int) -> list[Shape]:
    """One axis, and then two. Their order matters only where the outer one crosses nodes."""
    outer = [size for size in range(2, devices // 2 + 1) if devices % size == 0]
    grids = [(size, devices // size) for size in outer if devices > devices_per_node or size * size <= devices]
    return [(devices,), *sorted(grids, key=lambda shape: abs(shape[1] - devices_per_node))]


def axis_names(partition: Partition, mesh: DeviceMesh) -> list[str]:
    """After what each mostly splits: `dp` the batch, `fsdp` the weights as well, `sp` the tokens, `tp` the rest."""
    ops = [step for step in partition.program.steps if step.choice and step.node in partition.structure.from_inputs]
    # A product with a weight says the most: attention is split by heads under nearly any plan.
    products = [step for step in ops if not partition.structure.from_inputs.issuperset(step.node.operands)]
    products = [step for step in products if step.node.form and step.node.form.is_contraction] or ops
    weights = [tensor for node, tensor in partition.tensors.items() if node.role == "weight"]
    names: list[str] = []
    for position in range(mesh.rank):
        votes = Counter(_kind(step.tensor, position) for step in products)
        name = max(("tp", "dp", "sp"), key=votes.__getitem__)
        if name == "dp" and sum(each.type.bytes * (1 if each.layout[position] else -1) for each in weights) > 0:
            name = "fsdp"
        names.append(name)
    return names if len(set(names)) == len(names) else [f"{names[0]}_outer", f"{names[0]}_inner"]


def _kind(result: DTensor, position: int) -> str:
    entry = result.layout[position]
    if not isinstance(entry, Shard) or entry.axis == result.type.rank - 1:
        return "tp"
    return "sp" if entry.axis else "dp"
