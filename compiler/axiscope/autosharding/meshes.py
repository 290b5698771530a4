"""The meshes to try for a number of devices, and names for their axes."""

from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.types import Shape
from axiscope.sharding.partition import Partition


def mesh_shapes(devices: int, devices_per_node: int) -> list[Shape]:
    """One axis, and then two. Their order matters only where the outer one crosses nodes."""
    outer = [size for size in range(2, devices // 2 + 1) if devices % size == 0]
    grids = [(size, devices // size) for size in outer if devices > devices_per_node or size * size <= devices]
    return [(devices,), *sorted(grids, key=lambda shape: abs(shape[1] - devices_per_node))]


def axis_names(partition: Partition, mesh: DeviceMesh) -> list[str]:
    """After what each does: `dp` splits the batch, `fsdp` the weights as well, and `tp` anything else."""
    names: list[str] = []
    for position in range(mesh.rank):
        split = [(node.role, shard.axis) for node, tensor in partition.tensors.items()
                 for at, shard in tensor.shards if at == position]  # fmt: skip
        name = "tp" if ("input", 0) not in split else "fsdp" if any(role == "weight" for role, _ in split) else "dp"
        names.append(f"{name}{position + 1}" if name in names else name)
    return names
