"""PropagateSharding: spreads annotations along the axis-group graph, one mesh axis at a time.

The order is total and nothing is overwritten: elementwise and view ops go before contractions, forward goes
before backward, and earlier ops go before later ones. The result decides only cost, never the numbers.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from axiscope.ir.cut import Cut, ceil_divide, chunk
from axiscope.ir.dtensor import DTensor, Shard
from axiscope.ir.graph import Annotation, Node
from axiscope.ir.mesh import DeviceMesh
from axiscope.sharding.axis_graph import AxisGroupGraph, Edge
from axiscope.sharding.grain import Grain
from axiscope.sharding.links import Link, OpAxes, overlay
from axiscope.sharding.structure import Structure, TensorAxis, Through
from axiscope.sharding.volume import covers

MOST_UNEVEN = 1.25
_DIRECTIONS = {"descend": 0, "sibling": 1, "ascend": 2}


class Split(NamedTuple):
    """The fact that spreads: an axis's cut, and the annotated tensor that it comes from."""

    cut: Cut
    origin: Node


class Propagation:
    """Mesh axes in `weights_first` spread the annotations on weights before those on activations.

    `cuts` replace the usual ones of some annotated tensors, on some mesh axes. With `stops_at_statistics`, a split
    does not go on along the axis that a softmax or a norm reduces.
    """

    def __init__(
        self,
        structure: Structure,
        grain: Grain,
        meshes: Mapping[Node, DeviceMesh],
        annotations: Mapping[Node, Annotation],
        weights_first: frozenset[int],
        cuts: Mapping[tuple[Node, int], Cut],
        stops_at_statistics: bool,
    ) -> None:
        self._stops_at_statistics, self.has_passed_a_statistic = stops_at_statistics, False
        self._structure, self._grain, self._meshes, self._annotations = structure, grain, meshes, annotations
        rank = max((mesh.rank for mesh in meshes.values()), default=1)
        self.graphs: list[AxisGroupGraph[TensorAxis, Split]] = [
            structure.axis_graph.without_facts() for _ in range(rank)
        ]
        # Per mesh axis: the tensors that are settled, and why a split did not enter an axis.
        self._settled: list[dict[Node, Shard | None]] = [{} for _ in range(rank)]
        self.stops: list[dict[Edge[TensorAxis], str]] = [{} for _ in range(rank)]
        for node, annotation in annotations.items():
            self._bind(node, annotation)
        for (node, position), cut in cuts.items():
            if shard := self._settled[position][node]:
                self._settled[position][node] = shard._replace(cut=cut)
        sources = [list(settled.items()) for settled in self._settled]
        for second_round in (False, True):
            for position, graph in enumerate(self.graphs):
                for node, shard in sources[position]:
                    goes_second = (node in structure.from_inputs) == (position in weights_first)
                    if shard and goes_second == second_round:
                        graph.add_source((node, shard.axis), Split(shard.cut, node))
                graph.propagate(partial(self._carry, position), self._order)

    def tensor(self, node: Node) -> DTensor:
        mesh = self._meshes[node]
        layout = tuple([settled.get(node) for settled in self._settled[: mesh.rank]])
        return DTensor(node.type, mesh, layout, node.fill, node.packing)

    def origin(self, node: Node, position: int) -> Node | None:
        """The annotated tensor that decided what a mesh axis does to `node`."""
        shard = self._settled[position].get(node)
        split = self.graphs[position].query((node, shard.axis)) if shard else None
        return split.origin if split else node if self.is_bound(node, position) else None

    def is_bound(self, node: Node, position: int) -> bool:
        annotation = self._annotations.get(node)
        return annotation is not None and annotation.placement.entries[position] != "?"

    def _bind(self, node: Node, annotation: Annotation) -> None:
        entries = annotation.placement.entries
        for position, shard in enumerate(self._grain.shards(node, annotation.placement, self._meshes[node].shape)):
            if entries[position] != "?":
                self._settled[position][node] = shard

    def _order(self, edge: Edge[TensorAxis]) -> tuple[bool, int, int]:
        op: Node = edge.label.op
        place = self._structure.position[op]
        is_contraction = self._structure.axes[op].form.is_contraction
        return is_contraction, _DIRECTIONS[edge.kind], -place if edge.kind == "ascend" else place

    def _carry(self, position: int, edge: Edge[TensorAxis], split: Split) -> Split | None:
        node, axis = edge.target
        cut = self._obstacle(position, edge, split.cut) or self._cut_across(position, edge, split.cut)
        if isinstance(cut, Cut) and len(self._settled) > 1:
            others = (settled.get(node) for settled in self._settled)
            if any(other and other.axis == axis and not other.cut.nests_with(cut) for other in others):
                cut = "another mesh axis splits it already"
        if isinstance(cut, str):
            self.stops[position][edge] = cut
            return None
        self._settled[position][node] = Shard(axis, cut)
        return Split(cut, split.origin)

    def _obstacle(self, position: int, edge: Edge[TensorAxis], cut: Cut) -> str | None:
        (node, axis), mesh = edge.target, self._meshes[edge.source[0]]
        if self._meshes[node] is not mesh or self._meshes[edge.label.op] is not mesh:
            return "it is on another mesh"
        if edge.label.first in self._structure.axes[op := edge.label.op].passages:
            is_stored = op not in self._structure.graph.inside
            if edge.kind != "descend" or (is_stored and self._stops_at_statistics):
                return f"`{op.name}` reads that whole axis for each element"
            self.has_passed_a_statistic |= is_stored and node not in self._settled[position]
        if node in self._settled[position]:
            shard = self._settled[position][node]
            return f"`{node.name}` is {f'split on axis {shard.axis}' if shard else 'annotated to stay whole'}"
        if edge.kind == "descend":
            return None
        # Going back is optional, because a device can always slice a full copy.
        if self._structure.is_constant(node):
            return "it is a constant, which every device slices for itself"
        if node.type.shape[axis] < mesh.shape[position] and not (edge.label.is_identity and _is_shared(cut)):
            return "it is shorter than the mesh axis"
        if reader := self._structure.whole_reader(node, axis):
            return f"`{reader.name}` reads all of it"
        return None

    def _cut_across(self, position: int, edge: Edge[TensorAxis], cut: Cut) -> Cut | str:
        through: Through = edge.label
        if through.is_identity:
            return cut
        op, devices = through.op, self._meshes[through.op].shape[position]
        axes = self._structure.axes[op]

        def cut_of(link: Link) -> Cut:
            operand = op.operands[link.operand]
            # A cut is made for one number of devices, so that of a tensor on another mesh means nothing here.
            shard = self._settled[position].get(operand) if self._meshes[operand] is self._meshes[op] else None
            return shard.cut if shard and shard.axis == link.axis else self._preferred((operand, link.axis), devices)

        start, end = through.ends(edge)
        iterations = cut if start is None else following_cut(axes, start, cut, devices, cut_of)
        carried = iterations and (end.operand_cut(iterations) if end else iterations)
        if carried is not None and all(part.block for part in carried.parts) and (end is None or carried.is_partition):
            return carried
        # The pieces do not line up. Along a major factor a fresh cut is still close, and little has to move.
        if any(link and link.is_minor for link in (start, end)) or edge.target[0].type.shape[edge.target[1]] < devices:
            return "the cut does not fall on its indices"
        if start is not None and any(following_cut(axes, link, cut, devices, cut_of) for link in _beside(axes, start)):
            return "the cut falls on another of its axes"
        # Where batch and heads are folded into one axis, a cut of the heads is strided, and says nothing of the batch.
        if end and iterations and _is_strided(iterations) and _has_minor_factor(axes, end):
            return "the cut falls on another of its axes"
        fresh = self._preferred(edge.target, devices)
        needed = end.operand_cut(cut) if end and not start else None
        if needed and not covers(Shard(0, fresh), Shard(0, needed), devices):
            return "devices would have to exchange parts of it, and slicing a full copy is free"
        return fresh

    def _preferred(self, axis: TensorAxis, devices: int) -> Cut:
        return self._grain.cuts(*axis, (devices,))[0]


def _beside(axes: OpAxes, link: Link) -> Sequence[Link]:
    return [other for other in axes.along(link.operand, link.axis) if other is not link]


def _has_minor_factor(axes: OpAxes, link: Link) -> bool:
    return any(other.is_minor and other.loop is link.loop and other.operand == link.operand for other in axes.links)


def _is_shared(cut: Cut) -> bool:
    """Whether several devices hold each index, as they do KV heads."""
    return any(part.block % part.unit for part in cut.parts)


def _is_about_even(cut: Cut, devices: int) -> bool:
    """A slice's elements may stay where they are, unless that leaves most of the later work to few devices."""
    shifted = (part for part in cut.parts if part.shift)
    return all(min(part.block, part.size) <= MOST_UNEVEN * ceil_divide(part.size, devices) for part in shifted)


def _is_strided(cut: Cut) -> bool:
    """Whether the first device comes back for more, as it does for its heads of each sequence."""
    return len(cut.parts) > 1 or any(part.period < part.size for part in cut.parts)


def following_cut(axes: OpAxes, link: Link, cut: Cut, devices: int, cut_of: Callable[[Link], Cut | None]) -> Cut | None:
    """A cut of the link's loop with which devices read only what they hold of an axis that has `cut`.

    Where the operand feeds just a stretch of the loop, as in a concat, the other operands fill in the rest.
    """
    own = _own_iterations(link, cut, devices)
    if own is None or all(part.block for part in own.parts):
        return own
    for other in axes.links:
        if other.loop is link.loop and other is not link and (theirs := cut_of(other)):
            stretch = _own_iterations(other, theirs, devices)
            own = (stretch and overlay([own, stretch])) or own
    return Cut.of(part if part.block else chunk(part.size, devices) for part in own.parts)


@lru_cache(maxsize=1 << 14)
def _own_iterations(link: Link, cut: Cut, devices: int) -> Cut | None:
    if link.is_identity:
        return cut
    iterations = link.loop_cut(cut)
    if link.is_sliding:  # it will need a halo whatever the cut
        return iterations
    if iterations and not _is_about_even(iterations, devices):
        return None
    read = iterations and link.operand_cut(iterations)
    return iterations if read and covers(Shard(0, cut), Shard(0, read), devices) else None
