"""What there is to choose from: each tensor's placements, and each op's loops."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial

from axiscope.ir.cut import Cut
from axiscope.ir.dtensor import DTensor, Shard
from axiscope.ir.expression import Var
from axiscope.ir.graph import Node
from axiscope.ir.placement import Entry, Placement
from axiscope.search.terms import places_of, worth_leaving_partial
from axiscope.search.ways import Computation, Terms, Way, computation_of, straight, ways_taken
from axiscope.sharding.choices import Choice, LoopSplit, Splits
from axiscope.sharding.expansion import flattened_if_less
from axiscope.sharding.legalize import physical
from axiscope.sharding.linearity import is_linear
from axiscope.sharding.links import Link, OpAxes
from axiscope.sharding.loops import can_part, choose_loops, is_possible, nests
from axiscope.sharding.partials import SUM
from axiscope.sharding.partition import Partition, Partitioner
from axiscope.sharding.propagation import following_cut

Turn = tuple[int, Partition] | None  # one mesh axis to choose on, and the plan that the others follow
MOST_SUMS = 3  # whose terms one op is offered at once


class Options:
    """The first `known` plan has the user's rules, which hold. The ways of all of them are among the choices.

    No rule can ask for a partial sum. The entry `?` stands for one, and leaves it to the partitioner.
    """

    def __init__(self, partitioner: Partitioner, known: Sequence[Partition], only: Turn) -> None:
        self._grain, self._structure, self._given, self._only = partitioner.grain, partitioner.structure, known[0], only
        self._seen = list(map(ways_taken, known))
        self._taken = ways_taken(only[1]) if only else {}
        self._partial = worth_leaving_partial(self._structure)

    def _is_free(self, position: int) -> bool:
        return self._only is None or self._only[0] == position

    def _entries(self, node: Node, position: int) -> Sequence[Entry]:
        annotation = self._given.annotations.get(node)
        if annotation and annotation.placement.entries[position] != "?":
            return [annotation.placement.entries[position]]
        if self._only and not self._is_free(position):
            entry = self._only[1].tensors[node].layout[position]
            return [entry.axis if isinstance(entry, Shard) else "?" if entry else "R"]
        if node.role == "constant" or self._given.tensors[node].mesh.shape[position] == 1:
            return ["R"]
        entries: list[Entry] = ["R", *(axis for axis, size in enumerate(node.type.shape) if size > 1)]
        return [*entries, "?"] if node in self._partial else entries

    def placements(self, node: Node) -> dict[DTensor, Placement]:
        mesh, asked, found = self._given.tensors[node].mesh, self._given.annotations.get(node), {}
        for entries in itertools.product(*(self._entries(node, position) for position in range(mesh.rank))):
            placement = Placement(entries, asked.placement.stripes if asked else ())
            shards = zip(entries, self._grain.shards(node, placement, mesh.shape), strict=True)
            layout = tuple(SUM if entry == "?" else shard for entry, shard in shards)
            found[physical(DTensor(node.type, mesh, layout, node.fill, node.packing))] = placement
        return found

    def ways(self, node: Node, is_thorough: bool) -> dict[Way, Computation]:
        """A reshape has a straight way for each two placements, which are too many unless the program is small."""
        mesh, axes = self._given.tensors[node].mesh, self._structure.axes.get(node)
        nothing = (None,) * mesh.rank
        result, *operands = (
            DTensor(each.type, mesh, nothing, each.fill, each.packing) for each in (node, *node.operands)
        )
        if axes is None:
            return {self._seen[0][node]: Computation(Choice(nothing, tuple(operands), result))}
        each_axis = [self._on_axis(node, axes, position) for position in range(mesh.rank)]
        ways = [
            Way(splits, tuple(terms for _, terms in chosen))
            for chosen in itertools.product(*each_axis)
            for splits in self._splits(node, axes, [loop for loop, _ in chosen])
        ]
        ways += self._straight(node, axes) if is_thorough else ()
        ways += (seen[node] for seen in self._seen)
        return {way: computation_of(axes, way, tuple(operands), result) for way in dict.fromkeys(ways)}

    def _on_axis(self, node: Node, axes: OpAxes, position: int) -> list[tuple[Var | None, Terms]]:
        """A mesh axis splits one of the op's loops, or none, or else it holds the terms of some operands."""
        if self._given.tensors[node].mesh.shape[position] == 1:
            return [(None, Terms())]
        if not self._is_free(position):
            split = self._taken[node].splits[position]
            return [(split and split.loop, self._taken[node].terms[position])]
        loops = [None, *(loop for loop in (*axes.form.loops, *axes.combiners) if loop.extent > 1)]
        sums = [places_of(each, node) for each in dict.fromkeys(node.operands) if each in self._partial][:MOST_SUMS]
        groups = (
            Terms().union(*some) for count in range(len(sums)) for some in itertools.combinations(sums, count + 1)
        )
        return [*((loop, Terms()) for loop in loops), *((None, each) for each in groups if is_linear(axes.form, each))]

    def _straight(self, node: Node, axes: OpAxes) -> Iterator[Way]:
        if len(node.operands) == 1:
            for source, target in itertools.product(self.placements(node.operands[0]), self.placements(node)):
                if flattened_if_less(axes.form, source, target, choose_loops(axes, (source,), target).price):
                    yield straight(source, target)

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
                if (parted := _in_parts(axes, splits)) != splits and is_possible(axes, parted):
                    yield parted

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


def _in_parts(axes: OpAxes, splits: Splits) -> Splits:
    """The same splits, with the operand left split wherever the op can send statistics in its place."""
    loops = {link.loop for link in axes.passages}
    return tuple(each and each._replace(in_parts=each.loop in loops and can_part(axes, each.cut)) for each in splits)
