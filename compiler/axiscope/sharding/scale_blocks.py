"""Finds the splits of quantised weights that do not fall between their blocks of scales."""

import math
from collections.abc import Iterator, Mapping
from functools import lru_cache

from axiscope.ir.dtensor import DTensor
from axiscope.ir.graph import Diagnostic, Node
from axiscope.ir.layers import family_of
from axiscope.sharding.volume import local_sizes


def cut_scale_blocks(tensors: Mapping[Node, DTensor]) -> list[Diagnostic]:
    """One for each family of weights. It is the split in a product that counts, and not how a weight is stored."""
    found: dict[str, Diagnostic] = {}
    for node, tensor in tensors.items():
        for problem in _problems(tensor) if node.packing and node.operands else ():
            weight = node.operands[0].name
            message = f"Serving engines refuse this split of `{family_of(weight)}`, or pad it: {problem}"
            found.setdefault(family_of(weight), Diagnostic("warning", "quantization", message, weight))
    return list(found.values())


@lru_cache(maxsize=1 << 10)
def _problems(tensor: DTensor) -> list[str]:
    return list(_along_each_axis(tensor))


def _along_each_axis(tensor: DTensor) -> Iterator[str]:
    for axis, width in enumerate(tensor.packing.block if tensor.packing else ()):
        shards = [(at, shard) for at, shard in tensor.shards if shard.axis == axis and tensor.mesh.shape[at] > 1]
        if width < 2 or not shards:
            continue
        parts = [part for _, shard in shards for part in shard.cut.parts]
        devices, sizes = math.prod(tensor.mesh.shape[at] for at, _ in shards), local_sizes(tensor)[axis]
        # Devices that share a head each hold all of it.
        pieces = [max(part.block, part.unit) for part in parts]
        if cut := [piece for piece, part in zip(pieces, parts, strict=True) if piece % width and piece < part.size]:
            yield f"pieces of {int(cut[0]):,} on {devices:,} devices cut its scale blocks of {width:,}."
        elif sizes.min() < sizes.max():
            yield (
                f"equal pieces on {devices:,} devices would cut its scale blocks of {width:,}. This plan keeps them "
                f"whole, so devices hold from {sizes.min():,} to {sizes.max():,} of {tensor.type.shape[axis]:,}."
            )
