"""A tensor's layout as an ONNX sharding spec."""

import math

from onnx import ShardedDimProto, ShardingSpecProto

from axiscope.export.blocks import Blocks, blocks_of, chunks, counts_of, outermost_first, splitting
from axiscope.ir.cut import length
from axiscope.ir.dtensor import DTensor
from axiscope.ir.types import strides_of

_UNEVEN = "The shards of {} are unequal. ONNX leaves their borders to the back end; the plan rounds shares up."
_PARTIAL = "ONNX has no spec for a partial sum. Those of {} give a copy to each device that holds a term."
_LOST = "ONNX cannot express the cut of {}, and that is lost: the spec splits the same axes into contiguous shards."


def spec_of(tensor: DTensor) -> tuple[ShardingSpecProto, set[str]]:
    """With remarks on what it does not say. Each has a `{}` for the names of the tensors."""
    spec, remarks, coordinates = ShardingSpecProto(), set[str](), tensor.mesh.coordinates()
    remarks.update([_PARTIAL] * tensor.is_partial)
    shards = [0] * len(coordinates)  # of each device, in row-major order of the split axes
    for axis, positions in splitting(tensor).items():
        positions = outermost_first(tensor, positions)
        counts, blocks = counts_of(tensor, positions), blocks_of(tensor, positions)
        # Devices with equal blocks share a shard. Empty blocks stay apart, as torch.chunk's last ones are.
        numbers: dict[object, int] = {}
        shard_of = [numbers.setdefault(block or number, len(numbers)) for number, block in enumerate(blocks)]
        distinct = tuple(blocks[shard_of.index(number)] for number in range(len(numbers)))
        dim = _factors(tensor.type.shape[axis], distinct) if blocks else None
        if dim is None:
            dim, shard_of = ShardedDimProto(), list(range(math.prod(counts)))
            dim.simple_sharding.add(num_shards=len(shard_of))
            remarks.add(_LOST)
        elif len(set(map(length, distinct))) > 1:
            remarks.add(_UNEVEN)
        if count := max(shard_of):
            dim.axis = axis
            spec.sharded_dim.append(dim)
        strides = list(zip(positions, strides_of(tuple(counts)), strict=True))
        places = (sum(place[position] * stride for position, stride in strides) for place in coordinates)
        shards = [shard * (count + 1) + shard_of[place] for shard, place in zip(shards, places, strict=True)]
    holders: dict[int, list[int]] = {}
    for shard, device in sorted(zip(shards, tensor.mesh.devices, strict=True)):
        holders.setdefault(shard, []).append(device)
    for shard, group in holders.items():
        spec.device.append(group[0] if len(group) == 1 else -1 - shard)
        if len(group) > 1:
            spec.index_to_device_group_map.add(key=-1 - shard, value=group)
    return spec, remarks


def _factors(size: int, blocks: Blocks) -> ShardedDimProto | None:
    """The axis as fused parts × units × the size of a unit, if chunking the units gives these blocks."""
    parts = len(blocks[0])
    if not parts or size % parts:
        return None
    period = size // parts
    for unit in (1, math.gcd(period, *(stop for block in blocks for _, stop in block))):
        repeated = (
            tuple((base + start * unit, base + stop * unit) for base in range(0, size, period) for start, stop in block)
            for block in chunks(period // unit, [len(blocks)])
        )
        if tuple(repeated) == blocks:
            dim = ShardedDimProto()
            for value, count in ((parts, 1), (period // unit, len(blocks)), (unit, 1)):
                if value > 1 or count > 1:
                    dim.simple_sharding.add(dim_value=value, num_shards=count)
            if len(dim.simple_sharding) == 1:
                dim.simple_sharding[0].ClearField("dim_value")  # it is the axis itself, whose size may be symbolic
            return dim
    return None
