"""Settles a conflict for its neighbourhood, where propagation has settled it op by op.

Around each collective that might be avoided, a few other layouts of the tensors that no rule names are tried:

    upstream     the tensors before it are laid out as its reader needs them, so that it moves to a smaller one
    sideways     the elementwise ops around it all take another split, or none
    every way    in a small program, the nearest tensors take each combination of splits

A change is kept if the ops that it touches send fewer bytes, and no product is shared among fewer devices.
"""

import itertools
import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping
from typing import NamedTuple

from axiscope.ir.dtensor import DTensor, Shard
from axiscope.ir.graph import Node
from axiscope.ir.liveness import live
from axiscope.ir.placement import Placement
from axiscope.sharding.choices import Demands, LoopSplit
from axiscope.sharding.grain import Grain
from axiscope.sharding.legalize import Legalizer, ShardedProgram, Step, physical
from axiscope.sharding.partials import IsBound
from axiscope.sharding.redistribute import REDUCING
from axiscope.sharding.structure import Structure

MOST_TENSORS = 10  # that one change lays out anew
MOST_READERS = 16  # of each of those, and of their operands
SMALL_PROGRAM, MOST_WAYS = 40, 32  # with so few tensors, there is time to try so many layouts around each collective
MOST_SITES = 12  # kinds of collective that are looked at. Equal layers count once


class Change(NamedTuple):
    tensors: dict[Node, DTensor]
    demands: dict[Node, Demands]


class _Cost(NamedTuple):
    sent_bytes: int
    sharing: dict[Node, int]  # among how many devices each product is divided
    steps: list[Step]


def might_be_avoided(structure: Structure, step: Step) -> bool:
    """Reducing is the price of tensor parallelism, unless it is the wide side of a matmul that gets reduced."""
    assert step.exchange is not None
    if step.exchange.kind not in REDUCING:
        return step.exchange.kind != "transfer"
    op = step.node
    activations = (operand for operand in op.operands if operand in structure.from_inputs)
    return bool(op.form and op.form.is_contraction) and all(other.type.size < op.type.size for other in activations)


class Neighbourhoods:
    """Changes `tensors` and `demands` in place."""

    def __init__(
        self,
        structure: Structure,
        grain: Grain,
        tensors: MutableMapping[Node, DTensor],
        demands: MutableMapping[Node, Demands],
        is_bound: IsBound,
    ) -> None:
        self._structure, self._grain, self._tensors, self._demands = structure, grain, tensors, demands
        self._graph, self._is_bound = structure.graph.without_inner, is_bound
        self._outputs, self._is_small = set(self._graph.outputs), len(self._graph.nodes) <= SMALL_PROGRAM
        self._before: dict[frozenset[Node], _Cost] = {}  # of the ops around some tensors, until anything changes
        self.changed: set[Node] = set()

    def settle(self, program: ShardedProgram, sideways: bool) -> bool:
        """Whether anything has changed."""
        winners: dict[object, int | None] = {}
        sites = [step for step, _ in program.communication if self._is_site(step)]
        touched: set[Node] = set()
        for step in sorted(sites, key=lambda step: -step.exchange.sent_bytes if step.exchange else 0):
            kind = step.exchange, step.node.form, step.reader and step.reader.form
            if (
                step.node in touched
                or (kind in winners and winners[kind] is None)
                or (kind not in winners and len(winners) == MOST_SITES)
            ):
                continue
            changes = list(self._changes(step) if sideways else self._upstream(step))
            numbers = range(len(changes)) if kind not in winners else {winners[kind]} & {*range(len(changes))}
            gain, number = max(((self._gain(changes[n]), -n) for n in numbers if n is not None), default=(0, 0))
            winners.setdefault(kind, -number if gain > 0 else None)
            if gain > 0:
                for node, tensor in changes[-number].tensors.items():
                    self.changed.update([node] * (tensor != physical(self._tensors[node])))
                    self._tensors[node] = tensor.over(self._tensors[node])
                self._demands.update(changes[-number].demands)
                self._before.clear()
                touched.update(changes[-number].tensors)
        return bool(touched)

    def _is_site(self, step: Step) -> bool:
        is_statistic = step.node.form is not None and step.node.form.reductions and not step.node.form.is_contraction
        is_suspect = might_be_avoided(self._structure, step) or (self._is_small and bool(is_statistic))
        return is_suspect and step.tensor.mesh == self._tensors[step.node].mesh

    def _is_free(self, node: Node, tensor: DTensor) -> bool:
        """Whether the tensor may be laid out so. An output stays as propagation has left it."""
        old = physical(self._tensors[node])
        differing = [at for at, (one, other) in enumerate(zip(old.layout, tensor.layout, strict=False)) if one != other]
        is_fixed = node in self._outputs or node.role != "activation" or len(self._graph.consumers[node]) > MOST_READERS
        return old.mesh == tensor.mesh and not is_fixed and not any(self._is_bound(node, at) for at in differing)

    def _changes(self, step: Step) -> Iterator[Change]:
        assert step.exchange is not None
        yield from self._upstream(step)
        for position in step.exchange.mesh_axes:
            for axis in (None, *(axis for axis, size in enumerate(step.node.type.shape) if size > 1)):
                yield from self._sideways(step.node, position, axis)
            if self._is_small:
                yield from self._every_way(step, position)

    def _every_way(self, step: Step, position: int) -> Iterator[Change]:
        """Of splitting the nearest tensors on one mesh axis."""
        mesh, options = step.tensor.mesh, dict[Node, list[DTensor]]()
        for node in (nearest := list(dict.fromkeys(filter(None, (step.node, step.reader))))):
            if self._tensors[node].mesh != mesh:
                continue
            axes = (axis for axis, size in enumerate(node.type.shape) if size >= mesh.shape[position])
            ways = [self._with_split(node, position, axis) for axis in (None, *axes)]
            ways = [way for way in dict.fromkeys([physical(self._tensors[node]), *ways]) if self._is_free(node, way)]
            if len(ways) > 1:
                if len(ways) * math.prod(map(len, options.values())) > MOST_WAYS:
                    break
                options[node] = ways
            if len(ways) > 1 or node in (step.node, step.reader):
                nearest += [other for other in (*node.operands, *self._graph.consumers[node]) if other not in nearest]
        for chosen in itertools.islice(itertools.product(*options.values()), 1, None):
            yield Change(dict(zip(options, chosen, strict=True)), {})

    def _upstream(self, step: Step) -> Iterator[Change]:
        changed: dict[Node, DTensor] = {}
        while len(changed) < MOST_TENSORS and step.node.form and not step.node.form.reductions and not step.part:
            node, needed = step.node, step.tensor
            is_free = needed == physical(self._tensors[node]) or self._is_free(node, needed)
            if node in changed or not is_free or not all(_is_placeable(each) for _, each in needed.shards):
                return
            changed[node] = needed
            yield (change := Change(dict(changed), {}))
            moves = [each for each in self._cost(change, change).steps if each.exchange and each.reader is node]
            # If the op keeps its old split and moves its result, then its largest operand has to move instead.
            operand = max(
                node.operands, key=lambda each: each.type.bytes * bool(self._tensors[each].shards), default=None
            )
            if not moves or operand is None:
                return
            change = Change(dict(changed), {node: self._own(node, needed)})
            yield change
            fetched = (each for each in self._cost(change, change).steps if each.exchange and each.reader is node)
            if not (found := [each for each in fetched if each.node is operand]):
                return
            step = found[-1]

    def _own(self, node: Node, tensor: DTensor) -> Demands:
        """That an op computes just what each device holds of its result."""
        assert node.form is not None
        shards = dict(tensor.shards)
        loops = node.form.loops
        return tuple(
            (at, LoopSplit(loops[shards[at].axis], shards[at].cut) if at in shards else None)
            for at in range(tensor.mesh.rank)
        )

    def _sideways(self, start: Node, position: int, axis: int | None) -> Iterator[Change]:
        axes: dict[Node, int | None] = {start: axis}
        changed: dict[Node, DTensor] = {}
        for node in (waiting := [start]):
            if self._tensors[node].mesh != self._tensors[start].mesh:
                continue
            tensor = self._with_split(node, position, axes[node])
            if not self._is_free(node, tensor) or len(changed) == MOST_TENSORS:
                continue
            changed[node] = tensor
            for other, other_axis in self._beside(node, axes[node]):
                if other not in axes:
                    axes[other] = other_axis
                    waiting.append(other)
        if any(tensor != physical(self._tensors[node]) for node, tensor in changed.items()):
            yield Change(changed, {})
            products = [node for node in changed if node.form and node.form.is_contraction and not node.spelling]
            if products and axis is not None:
                yield Change(
                    changed, {node: self._own(node, changed[node])[position : position + 1] for node in products}
                )

    def _beside(self, node: Node, axis: int | None) -> Iterator[tuple[Node, int | None]]:
        """The tensors at the other end of an elementwise op or a view, each with the axis that runs with this one."""

        def is_cheap(op: Node) -> bool:
            return op.form is not None and not op.form.reductions

        if axis is not None:
            edges = self._structure.axis_graph.edges((node, axis))
            yield from (
                edge.target
                for edge in edges
                if edge.label.is_identity and is_cheap(edge.label.op) and edge.target[0] in self._graph.consumers
            )
            return
        yield from ((reader, None) for reader in self._graph.consumers[node] if is_cheap(reader))
        yield from ((operand, None) for operand in node.operands if is_cheap(node))

    def _with_split(self, node: Node, position: int, axis: int | None) -> DTensor:
        tensor = physical(self._tensors[node]).with_entry(position, None)
        if axis is None:
            return tensor
        entries = Placement.parse(tensor.placement).with_entry(position, axis)
        layout = self._grain.shards(node, entries, tensor.mesh.shape)
        pairs = zip(tensor.layout, layout, strict=True)
        return tensor._replace(layout=tuple(new if new and new.axis == axis else old for old, new in pairs))

    def _cost(self, around: Change, change: Change | None = None) -> _Cost:
        """Of the ops that make or read some tensors, and of the others that read their operands."""
        consumers = self._graph.consumers
        ops = {*around.tensors, *(reader for node in around.tensors for reader in consumers[node])}
        read = (operand for op in ops for operand in op.operands if len(consumers[operand]) <= MOST_READERS)
        ops |= {reader for operand in read for reader in consumers[operand]}
        tensors: Mapping[Node, DTensor] = ChainMap(change.tensors, self._tensors) if change else self._tensors
        legalizer = Legalizer(
            self._structure, tensors, ChainMap(change.demands, self._demands) if change else self._demands
        )
        for op in sorted(ops, key=self._structure.position.__getitem__):
            legalizer.add(op)
        ends = (op for op in ops if op in self._outputs or not ops.issuperset(consumers[op]))
        steps = live(legalizer.steps, [legalizer.placed[op] for op in ends])
        sharing = {
            step.node: math.prod(
                size
                for size, split in zip(step.tensor.mesh.shape, step.choice.splits, strict=True)
                if split and split.cut.is_partition and split.loop.extent >= size
            )
            for step in steps
            if step.choice and step.form and step.form.is_contraction
        }
        return _Cost(sum(step.exchange.sent_bytes for step in steps if step.exchange), sharing, steps)

    def _gain(self, change: Change) -> int:
        if (around := frozenset(change.tensors)) not in self._before:
            self._before[around] = self._cost(change)
        before, after = self._before[around], self._cost(change, change)
        repeats_work = any(after.sharing.get(node, devices) < devices for node, devices in before.sharing.items())
        return 0 if repeats_work else before.sent_bytes - after.sent_bytes


def _is_placeable(shard: Shard) -> bool:
    """Whether a cut that an op needs can also be a tensor's own."""
    return all(part.block and not part.halo for part in shard.cut.parts)
