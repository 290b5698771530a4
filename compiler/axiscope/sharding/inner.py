"""An op's inner tensors, such as attention's scores, follow its loops. An annotation on one splits those loops."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache

from axiscope.ir.dtensor import DTensor, Shard
from axiscope.ir.form import Form
from axiscope.ir.graph import Node, Spelling
from axiscope.ir.mesh import DeviceMesh
from axiscope.sharding.choices import Demands, LoopSplit, Splits, choice_of
from axiscope.sharding.links import axes_of
from axiscope.sharding.loops import split_along


def demands_of(spelling: Spelling, tensors: Mapping[Node, DTensor], is_bound: Callable[[Node, int], bool]) -> Demands:
    """Where annotations disagree, the one on the latest tensor holds."""
    demands: dict[int, LoopSplit | None] = {}
    for number, node in enumerate(spelling.inner):
        tensor = tensors[node]
        for position, (entry, devices) in enumerate(zip(tensor.layout, tensor.mesh.shape, strict=True)):
            if devices > 1 and is_bound(node, position):
                demands[position] = _split(spelling.reads, number, entry, devices) if isinstance(entry, Shard) else None
    return tuple(demands.items())


@lru_cache(maxsize=1 << 10)
def _split(reads: Form, number: int, shard: Shard, devices: int) -> LoopSplit | None:
    axes = axes_of(reads)
    links = sorted(axes.along(number, shard.axis), key=lambda link: link.loop_cut(shard.cut) is None)
    return next(filter(None, (split_along(axes, link, shard.cut, devices, lambda _: None) for link in links)), None)


def inner_tensors(spelling: Spelling, splits: Splits, spread: Mapping[Node, DTensor]) -> Iterator[tuple[Node, DTensor]]:
    """What each device works out of them. On a mesh axis of one device they stay as propagation has `spread` them."""
    mesh = spread[spelling.inner[0]].mesh
    for node, tensor in zip(spelling.inner, _following(spelling.reads, splits, mesh), strict=True):
        yield node, tensor.over(spread[node]) if 1 in mesh.shape else tensor


@lru_cache(maxsize=1 << 10)
def _following(reads: Form, splits: Splits, mesh: DeviceMesh) -> tuple[DTensor, ...]:
    result, *inner = (DTensor(type, mesh, (None,) * mesh.rank) for type in (reads.result, *reads.operands))
    return choice_of(axes_of(reads), tuple(inner), result, splits).needed
