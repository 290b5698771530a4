"""What the devices hold of one tensor axis, in a form that can be compared with another framework's cut.

An axis has one block for each combination of the mesh axes that split it. For two devices:

    plan                blocks                                laid end to end, padded
    even                [0:4] [4:8]                           0 1 2 3 | 4 5 6 7
    two fused parts     [0:2 4:6] [2:4 6:8]                   0 1 4 5 | 2 3 6 7
    three heads of 2    [0:4] [4:6]                           0 1 2 3 | 4 5 _ _
    one shared head     [0:2] [0:2]                           0 1 | 0 1

Any framework's even cut of the last column gives each device its block.
"""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache

from axiscope.ir.cut import Ranges, ceil_divide
from axiscope.ir.dtensor import DTensor, held_ranges

Blocks = tuple[Ranges, ...]
MAX_PIECES = 8192


def splitting(tensor: DTensor) -> dict[int, tuple[int, ...]]:
    """For each split axis, the mesh axes that split it."""
    axes = sorted({shard.axis for _, shard in tensor.shards})
    return {axis: tuple(position for position, shard in tensor.shards if shard.axis == axis) for axis in axes}


def counts_of(tensor: DTensor, positions: Sequence[int]) -> list[int]:
    return [tensor.mesh.shape[position] for position in positions]


@lru_cache(maxsize=256)
def blocks_of(tensor: DTensor, positions: tuple[int, ...]) -> Blocks:
    """In row-major order of these mesh axes, which split one tensor axis. Empty past `MAX_PIECES` pieces."""
    shards, counts = dict(tensor.shards), counts_of(tensor, positions)
    cuts = [shards[position].cut for position in positions]
    # The periods of an inner cut lie within the blocks of the outer one, so they are not repeated for each.
    pieces = (
        count * sum(ceil_divide(part.size, part.period) for part in cut.parts if part.block)
        for cut, count in zip(cuts, counts, strict=True)
    )
    if max(pieces) > MAX_PIECES:
        return ()
    size = tensor.type.shape[shards[positions[0]].axis]
    return tuple(held_ranges(size, zip(cuts, place, strict=True)) for place in itertools.product(*map(range, counts)))


def outermost_first(tensor: DTensor, positions: tuple[int, ...]) -> tuple[int, ...]:
    """Mesh axes that split one tensor axis, from the coarsest cut to the finest. That need not be the mesh's order."""
    shards = dict(tensor.shards)
    return tuple(sorted(positions, key=lambda at: -max((part.period for part in shards[at].cut.parts), default=0)))


def chunks(size: int, counts: Sequence[int]) -> Blocks:
    """torch.chunk by the first count, then each chunk by the next."""
    spans = [range(size)]
    for count in counts:
        steps = [ceil_divide(len(span), count) for span in spans]
        spans = [span[n * step : (n + 1) * step] for span, step in zip(spans, steps, strict=True) for n in range(count)]
    return tuple(((span.start, span.stop),) if span else () for span in spans)


def even_chunks(size: int, counts: Sequence[int]) -> Blocks | None:
    return None if size % math.prod(counts) else chunks(size, counts)
