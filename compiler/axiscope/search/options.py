"""What there is to choose from: each tensor's placements, and each op's loops."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial

from axiscope.ir.cut import Cut
from axiscope.ir.dtensor import DTensor
from axiscope.ir.expression import Var
from axiscope.ir.graph import Node
from axiscope.ir.placement import Entry, Placement
from axiscope.sharding.choices import Choice, LoopSplit, Splits, choice_of
from axiscope.sharding.legalize import physical
from axiscope.sharding.links import Link, OpAxes
from axiscope.sharding.loops import nests
from axiscope.sharding.partition import Partition, Partitioner
from axiscope.sharding.propagation import following_cut

Turn = tuple[int, Partition] | None  # one mesh axis to choose on, and the plan that the others follow


class Options:
    """The first `known` plan has the user's rules, which hold. The loops of all of them are among the choices."""

    def __init__(self, partitioner: Partitioner, known: Sequence[Partition], only: Turn) -> None:
        self._grain, self._structure, self._given, self._only = partitioner.grain, partitioner.structure, known[0], only
        self._seen = list(map(loops_taken, known))
        self._loops = loops_taken(only[1]) if only else {}

    def _is_free(self, position: int) -> bool:
        return self._only is None or self._only[0] == position

    def _entries(self, node: Node, position: int) -> Sequence[Entry]:
        annotation = self._given.annotations.get(node)
        if annotation and annotation.placement.entries[position] != "?":
            return [annotation.placement.entries[position]]
        if self._only and not self._is_free(position):
            return [Placement.parse(self._only[1].tensors[node].placement).entries[position]]
        if node.role == "constant" or self._given.tensors[node].mesh.shape[position] == 1:
            return ["R"]
        return ["R", *(axis for axis, size in enumerate(node.type.shape) if size > 1)]

    def placements(self, node: Node) -> dict[DTensor, Placement]:
        mesh, asked, found = self._given.tensors[node].mesh, self._given.annotations.get(node), {}
        for entries in itertools.product(*(self._entries(node, position) for position in range(mesh.rank))):
            placement = Placement(entries, asked.placement.stripes if asked else ())
            found[physical(DTensor(node.type, mesh, self._grain.shards(node, placement, mesh.shape)))] = placement
        return found

    def choices(self, node: Node) -> list[Choice]:
        mesh, axes = self._given.tensors[node].mesh, self._structure.axes.get(node)
        nothing = (None,) * mesh.rank
        result, *operands = (DTensor(each.type, mesh, nothing) for each in (node, *node.operands))
        if axes is None:
            return [Choice(nothing, tuple(operands), result)]
        loops = [None, *(loop for loop in (*axes.form.loops, *axes.combiners) if loop.extent > 1)]
        taken = self._loops.get(node, nothing)
        each_axis = [
            [None] if size == 1 else loops if self._is_free(position) else [(split := taken[position]) and split.loop]
            for position, size in enumerate(mesh.shape)
        ]
        splits = (each for chosen in itertools.product(*each_axis) for each in self._splits(node, axes, chosen))
        seen = (loops[node] for loops in self._seen)
        return [choice_of(axes, tuple(operands), result, each) for each in dict.fromkeys([*splits, *seen])]

    def _splits(self, node: Node, axes: OpAxes, chosen: Sequence[Var | None]) -> Iterator[Splits]:
        """One way for each cut that the result or an operand would give these loops."""
        shape = self._given.tensors[node].mesh.shape
        loops = [loop for loop in dict.fromkeys(chosen) if loop]
        sizes = (tuple(size for size, each in zip(shape, chosen, strict=True) if each is loop) for loop in loops)
        for cuts in itertools.product(*map(partial(self._cuts, node, axes), loops, sizes)):
            levels = dict(zip(loops, map(iter, cuts), strict=True))
            splits = tuple(LoopSplit(loop, next(levels[loop])) if loop else None for loop in chosen)
            if nests(splits):
                yield splits

    def _cuts(self, node: Node, axes: OpAxes, loop: Var, sizes: tuple[int, ...]) -> list[tuple[Cut, ...]]:
        def cut_of(level: int, link: Link) -> Cut:
            return self._grain.cuts(node.operands[link.operand], link.axis, sizes)[level]

        found = [self._grain.cuts(node, axes.form.loops.index(loop), sizes)] if loop in axes.form.loops else []
        for link in (link for link in axes.links if link.loop is loop):
            follow = [
                following_cut(axes, link, cut_of(level, link), size, partial(cut_of, level))
                for level, size in enumerate(sizes)
            ]
            cuts = tuple(cut for cut in follow if cut and (cut.is_partition or loop not in axes.combiners))
            found += [cuts] * (len(cuts) == len(sizes))
        return list(dict.fromkeys(found))


def loops_taken(partition: Partition) -> dict[Node, Splits]:
    return {step.node: step.choice.splits for step in partition.program.steps if step.choice}
