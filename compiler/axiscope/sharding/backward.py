"""Partitions a training step. Its backward pass mirrors the forward pass, so it needs no propagation.

A gradient lies as its tensor does, and a backward op splits the loops that its forward op split. So each collective
turns into its transpose: a gather into a reduce-scatter, and a copy that several devices use into a sum over them.
Such a sum stays in its terms while it is only added up, and so a weight's gradient is reduced once a step.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from axiscope.ir.cut import Cut, chunk
from axiscope.ir.dtensor import DTensor, Shard
from axiscope.ir.expression import Var
from axiscope.ir.form import Form
from axiscope.ir.graph import Annotation, Node, Program
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.types import Shape
from axiscope.sharding.annotations import Rules, check_rank, matching, resolve_annotations
from axiscope.sharding.choices import Demands, LoopSplit, Splits
from axiscope.sharding.legalize import Legalizer, ShardedProgram, Step, physical
from axiscope.sharding.linearity import is_linear
from axiscope.sharding.links import axes_of
from axiscope.sharding.partials import SUM
from axiscope.sharding.partition import Partition, Partitioner
from axiscope.sharding.structure import Structure

Positions = frozenset[int]
_NOWHERE: Positions = frozenset()


class StepPartitioner(Partitioner):
    def __init__(self, program: Program, meshes: Sequence[DeviceMesh], usual: Rules = ()) -> None:
        assert program.training is not None
        super().__init__(program, meshes, usual=usual)
        forward = replace(program, graph=program.training.forward, training=None)
        self.forward = Partitioner(forward, meshes, usual=self._divided(usual)[0])

    def _divided(self, rules: Rules) -> tuple[Rules, Rules]:
        """Those of the forward pass, and the others."""
        is_later = {pattern: bool(matching(self.program.graph, pattern)[0].origin) for pattern, _ in rules}
        return [rule for rule in rules if not is_later[rule[0]]], [rule for rule in rules if is_later[rule[0]]]

    def partition(self, rules: Rules) -> Partition:
        early, late = self._divided(rules)
        forward = self.forward.partition(early)
        asked = resolve_annotations(replace(self.program, annotations={}), self.meshes, late) if late else {}
        mirror = _Mirror(self, forward, asked)
        legalizer = _BackwardLegalizer(self.structure, mirror.tensors, mirror.demands, forward.program)
        for node in mirror.ops:
            legalizer.add(node)
            if node.replaces and node.replaces not in legalizer.placed:
                legalizer.add(node.replaces)
        outputs = tuple(legalizer.placed[node] for node in self.program.graph.outputs)
        return replace(
            forward,
            structure=self.structure,
            annotations={**forward.annotations, **asked},
            stages=mirror.stages,
            tensors=mirror.tensors,
            program=ShardedProgram(tuple(legalizer.steps), legalizer.placed, outputs, self.program.training),
            demands=mirror.demands,
            usual=self._usual,
            forward=forward,
        )


@lru_cache(maxsize=1 << 12)
def _mirrored(
    form: Form, follows: tuple[tuple[Var, Var], ...], splits: Splits, mesh_shape: Shape
) -> tuple[Demands, Positions]:
    """The forward op's splits on this op's loops, and the mesh axes on which they leave it a partial sum."""
    axes, own, demands = axes_of(form), dict(follows), dict[int, LoopSplit | None]()
    for position, split in enumerate(splits):
        if split is None:
            demands[position] = None
        elif (loop := own.get(split.loop)) and all(link.loop is not loop for link in axes.passages):
            if loop in form.loops or (loop in axes.combiners and split.cut.is_partition):
                demands[position] = LoopSplit(loop, split.cut)
            elif loop in axes.combiners:  # devices that hold the same head each sum a part of it
                demands[position] = LoopSplit(loop, Cut.of([chunk(loop.extent, mesh_shape[position])]))
    summed = (at for at, split in demands.items() if split and axes.combiners.get(split.loop) == "add")
    return tuple(demands.items()), frozenset(summed)


@lru_cache(maxsize=1 << 12)
def _takes_terms(form: Form) -> bool:
    """Whether it only adds up or rearranges its operands, so that nothing is lost by reducing after it."""
    is_small = all(form.size <= operand.size for operand in form.operands)
    return is_small and not form.is_contraction and is_linear(form, set(range(len(form.operands))))


def _takes_rows_in_terms(reader: Node, rows: Node) -> bool:
    """Experts have several rows for a token, so a sum over them is finished once they have been added up."""
    places = {at for at, operand in enumerate(reader.operands) if operand.fill}
    if not reader.form or any(reader.operands[at] is not rows for at in places):
        return False
    return reader.form.flops <= 2 * rows.type.size and is_linear(reader.form, places)


def _complete(tensor: DTensor) -> DTensor:
    return tensor._replace(layout=tuple(entry if isinstance(entry, Shard) else None for entry in tensor.layout))


class _Mirror:
    """Lays out the tensors after the forward pass."""

    def __init__(self, partitioner: StepPartitioner, forward: Partition, asked: Mapping[Node, Annotation]) -> None:
        self._partitioner, self._asked, self._graph = partitioner, asked, partitioner.program.graph
        self.tensors, self.stages, self.demands = dict(forward.tensors), dict(forward.stages), dict(forward.demands)
        self.ops = [node for node in self._graph.nodes if node.origin and node.form]
        self._choices = {step.node: step.choice for step in forward.program.steps if step.choice and not step.part}
        self._terms: dict[Node, Positions] = defaultdict(frozenset)  # the mesh axes on which each stays partial
        (loss,) = forward.structure.graph.outputs
        self._terms[loss] = frozenset(at for at, entry in enumerate(self._choices[loss].result.layout) if entry == SUM)
        for node in self.ops:
            self._lay_out(node)
        for node in (loss, *self.ops):
            self._leave_partial(node)

    def _lay_out(self, node: Node) -> None:
        assert node.origin is not None
        assert node.form is not None
        kind, like, op, follows = node.origin
        # A gradient that only crosses to another mesh is made where it arrives.
        home = like if like and (not op or op.op == "annotate_sharding") else op
        assert home is not None
        self.stages[node], mesh, own = self.stages[home], self.tensors[home].mesh, _NOWHERE
        if op and self.tensors[op].mesh == mesh:
            self.demands[node], own = _mirrored(node.form, follows, self._choices[op].splits, mesh.shape)
        if like and self.tensors[like].mesh == mesh and like.type.shape == node.type.shape:
            tensor = self._as_gradient(like) if kind == "gradient" else _complete(self.tensors[like])
            tensor = tensor._replace(type=node.type)
        else:
            splits, loops = dict(self.demands.get(node, ())), node.form.loops
            shards = (
                Shard(loops.index(split.loop), split.cut) if split and split.loop in loops else None
                for split in map(splits.get, range(mesh.rank))
            )
            tensor = DTensor(node.type, mesh, tuple(shards), node.fill, node.packing)
        tensor = self.tensors[node] = self._as_asked(node, tensor)
        read = [operand for operand in node.operands if operand.op != "state"]
        passed = _NOWHERE.union(*[self._terms[operand] for operand in read])
        for other in read if passed else ():  # a copy can be added to terms, but a shard would have to be gathered
            is_here = self.tensors[other].mesh == mesh
            passed -= {at for at, _ in self.tensors[other].shards} - self._terms[other] if is_here else passed
        if node.replaces:
            self.stages[node.replaces] = self.stages[node]
            passed = frozenset(at for at in passed if tensor.layout[at] is None and not self._is_asked(node, at))
            for term in read if kind == "gradient" and like and like.op == "weight" else ():
                if self.tensors[term].mesh == mesh and term not in self._asked:
                    self.tensors[term] = tensor._replace(type=term.type)
        for operand in read if kind != "update" else ():
            self._terms[operand] &= passed
        if kind != "update" and (own or passed) and (node.replaces or self._may_stay_partial(node)):
            self._terms[node] = frozenset(at for at in own | passed if not self._is_asked(node, at))

    def _may_stay_partial(self, node: Node) -> bool:
        match self._graph.consumers[node]:
            case [reader] if node.fill and _takes_rows_in_terms(reader, node):
                return True
            case [Node(form=Form() as form, origin=origin) as reader] if origin and _takes_terms(form):
                home = origin.op or origin.like
                is_here = home and self.stages[home] == self.stages[node] and reader.op != "annotate_sharding"
                is_activation = node.origin and node.origin.like in self._partitioner.structure.from_inputs
                crosses = origin.op is not None and origin.op.op == "annotate_sharding"
                return bool(is_here) and not crosses and not (is_activation and origin.op)
        return False

    def _leave_partial(self, node: Node) -> None:
        if passed := {at for operand in node.operands for at in self._terms.get(operand, ())}:
            self.demands[node] = tuple((dict(self.demands.get(node, ())) | dict.fromkeys(passed)).items())
        for position in self._terms.get(node, ()):
            self.tensors[node] = self.tensors[node].with_entry(position, SUM)
        if node.replaces and node.replaces.origin:
            self.tensors[node.replaces] = self.tensors[node]

    def _as_gradient(self, primal: Node) -> DTensor:
        """Where a tensor is computed in shards and then gathered, its gradient is scattered back to them."""
        tensor, choice = _complete(self.tensors[primal]), self._choices.get(primal)
        for position, shard in choice.result.shards if choice and choice.result.type == tensor.type else ():
            if tensor.layout[position] is None and shard.cut.is_partition:
                tensor = tensor.with_entry(position, shard)
        return tensor

    def _annotation(self, node: Node) -> Annotation | None:
        """State and its new value lie alike, and a weight's new value lies as the weight does."""
        if node.replaces and not node.replaces.origin:
            return None
        return self._asked.get(node) or (self._asked.get(node.replaces) if node.replaces else None)

    def _is_asked(self, node: Node, position: int) -> bool:
        annotation = self._annotation(node)
        return annotation is not None and annotation.placement.entries[position] != "?"

    def _as_asked(self, node: Node, tensor: DTensor) -> DTensor:
        if not (annotation := self._annotation(node)):
            return tensor
        check_rank(node, annotation, tensor.mesh)
        primal = node
        while primal.origin and (like := primal.origin.like) and like.type.shape == node.type.shape:
            primal = like
        grain = (self._partitioner if primal.origin else self._partitioner.forward).grain
        for position, shard in enumerate(grain.shards(primal, annotation.placement, tensor.mesh.shape)):
            tensor = tensor.with_entry(position, shard) if self._is_asked(node, position) else tensor
        return tensor


def _is_gathered(step: Step) -> bool:
    return step.exchange is not None and (step.exchange.kind == "all_gather" or _is_gathered(step.operands[0]))


class _BackwardLegalizer(Legalizer):
    """What the forward pass has gathered is let go, and gathered again."""

    def __init__(
        self,
        structure: Structure,
        tensors: Mapping[Node, DTensor],
        demands: Mapping[Node, Demands],
        forward: ShardedProgram,
    ) -> None:
        super().__init__(structure, tensors, demands)
        self.steps, self.placed = list(forward.steps), dict(forward.placed)
        self._made: dict[Node, list[Step]] = defaultdict(list)
        self._saved: dict[tuple[Node, str], list[Step]] = {}
        read = {operand for step in forward.steps if step.choice for operand in step.operands}
        for step in forward.steps:
            if (step.choice or step in read) and not step.part and step.tensor.type == step.node.type:
                self._made[step.node].append(step)
        (self._loss,) = (step.node for step in forward.outputs)
        if (terms := physical(tensors[self._loss])).is_partial:
            self.placed[self._loss] = self._redistribute(self._made[self._loss][0], terms, self._loss)

    def _held(self, operand: Node, reader: Node) -> list[Step]:
        if operand.origin:
            return self._copies[operand]
        placed = self.placed[operand]
        if operand.fill and placed.tensor.is_partial and _takes_rows_in_terms(reader, operand):
            terms = {at: None for at, entry in enumerate(placed.tensor.layout) if entry == SUM}
            if terms.items() <= dict(self._demands.get(reader, ())).items():
                return [placed]
        if (operand, reader.phase) not in self._saved:
            others = (step for step in self._made[operand] if step is not placed and not step.tensor.is_partial)
            kept = [step for step in (placed, *others) if not _is_gathered(step)] or [placed]
            if kept[0].tensor.is_partial and operand is not self._loss:
                kept = [self._redistribute(kept[0], _complete(kept[0].tensor), reader)]
            self._saved[operand, reader.phase] = kept
        return self._saved[operand, reader.phase]
