"""The partitioner as a whole: propagate, legalize, and keep the better of the two orders of annotations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from axiscope.ir.dtensor import DTensor
from axiscope.ir.graph import Annotation, Node, Program
from axiscope.ir.mesh import DeviceMesh
from axiscope.sharding.annotations import Rules, assign_meshes, resolve_annotations
from axiscope.sharding.grain import Grain
from axiscope.sharding.inner import demands_of, inner_tensors
from axiscope.sharding.legalize import ShardedProgram, Step, legalize
from axiscope.sharding.propagation import Propagation
from axiscope.sharding.redistribute import REDUCING, Exchange
from axiscope.sharding.structure import Structure


@dataclass(frozen=True, eq=False)
class Partition:
    structure: Structure
    annotations: Mapping[Node, Annotation]
    stages: Mapping[Node, int]  # the number of each tensor's mesh
    propagation: Propagation
    tensors: Mapping[Node, DTensor]
    program: ShardedProgram
    usual: Rules = ()  # those of a standard layout, whose collectives are what it is known for and no slip

    def is_usual(self, node: Node) -> bool:
        """Whether a tensor's annotation comes from such a rule."""
        annotation = self.annotations[node]
        return (annotation.rule, annotation.placement) in self.usual

    @cached_property
    def avoidable(self) -> list[tuple[Step, Exchange]]:
        """Collectives that come from splits that do not fit together, not from a sum or a change asked for."""
        return [
            (step, exchange)
            for step, exchange in self.program.communication
            if exchange.kind != "transfer" and not self._is_expected(step, exchange)
        ]

    def _is_expected(self, step: Step, exchange: Exchange) -> bool:
        assert step.reader is not None
        if exchange.kind in REDUCING:
            return True
        return step.reader.op == "annotate_sharding" and step.reader in self.annotations

    def moves_activations(self, position: int) -> bool:
        """Whether conflicts on a mesh axis cost more than gathering weights."""
        moved = (step.node for step, exchange in self.avoidable if position in exchange.mesh_axes)
        return not self.structure.from_inputs.isdisjoint(moved)

    @cached_property
    def scattered_axes(self) -> set[int]:
        """The mesh axes that have a reduce-scatter."""
        exchanges = (exchange for _, exchange in self.program.communication if exchange.kind == "reduce_scatter")
        return {position for exchange in exchanges for position in exchange.mesh_axes}

    def is_sequence_parallel(self, step: Step, exchange: Exchange) -> bool:
        """An activation gathered for a matmul, to be reduce-scattered later: the two halves of an all-reduce."""
        feeds_matmul = step.reader is not None and step.reader.form is not None and step.reader.form.is_contraction
        is_gathered = exchange.kind == "all_gather" and step.node in self.structure.from_inputs
        return feeds_matmul and is_gathered and self.scattered_axes.issuperset(exchange.mesh_axes)

    def has_conflicts(self, position: int) -> bool:
        return any(position in exchange.mesh_axes for _, exchange in self.avoidable)


class Partitioner:
    """Holds what does not depend on the rules, so that trying other rules is cheap.

    In a program that stands for a longer one, `counts` says for how many tensors each stands.
    """

    def __init__(
        self,
        program: Program,
        meshes: Sequence[DeviceMesh],
        counts: Mapping[Node, int] | None = None,
        usual: Rules = (),
    ) -> None:
        self._usual = usual
        self.program, self.meshes, self._counts = program, meshes, counts or {}
        self.structure = Structure(program.graph)
        self.grain = Grain(self.structure)

    def partition(self, rules: Rules) -> Partition:
        """Activations lead, so that a split batch survives fully sharded weights.

        Where that ends in conflicts, weights get a turn to lead on that mesh axis, as sequence parallelism needs.
        They keep it if no conflict is left, or if that is cheaper. A plan that only gathers weights is what fully
        sharding means, and gives way only to one in which reduce-scatters bring the activations' split back.
        """
        annotations = resolve_annotations(self.program, self.meshes, rules)
        stages = assign_meshes(self.program.graph, self.meshes, annotations)
        weights_first: frozenset[int] = frozenset()
        best = self._attempt(annotations, stages, weights_first)
        # A standard layout says where each collective stands, so there is no other order to try.
        for position in () if self._usual and rules == self._usual else range(len(best.propagation.graphs)):
            if best.has_conflicts(position) and self._has_both_kinds(annotations, position):
                other = self._attempt(annotations, stages, weights_first | {position})
                may_lead = best.moves_activations(position) or position in other.scattered_axes
                if not other.has_conflicts(position) or (may_lead and self._price(other) < self._price(best)):
                    best, weights_first = other, weights_first | {position}
        return best

    def _price(self, partition: Partition) -> tuple[int, int]:
        sent = (self._counts.get(step.node, 1) * each.sent_bytes for step, each in partition.program.communication)
        return sum(sent), sum(self._counts.get(step.node, 1) for step, _ in partition.avoidable)

    def _has_both_kinds(self, annotations: Mapping[Node, Annotation], position: int) -> bool:
        kinds = {
            node in self.structure.from_inputs
            for node, annotation in annotations.items()
            if any(isinstance(entry, int) for entry in annotation.placement.entries[position : position + 1])
        }
        return len(kinds) == 2

    def _attempt(
        self, annotations: Mapping[Node, Annotation], stages: Mapping[Node, int], weights_first: frozenset[int]
    ) -> Partition:
        meshes = {node: self.meshes[stage] for node, stage in stages.items()}
        propagation = Propagation(self.structure, self.grain, meshes, annotations, weights_first)
        tensors = {node: propagation.tensor(node) for node in self.program.graph.nodes}
        spelt = {node: node.spelling for node in self.program.graph.inside.values() if node.spelling}
        demands = {node: demands_of(spelling, tensors, propagation.is_bound) for node, spelling in spelt.items()}
        program = legalize(self.structure, tensors, demands)
        # A parameter that nobody asked to split is better given whole than gathered.
        gathered = [
            (step.node, position)
            for step, exchange in program.communication
            for position in exchange.mesh_axes
            if step.node.role != "activation" and not propagation.is_bound(step.node, position)
        ]
        for node, position in gathered:
            layout = tensors[node].layout
            tensors[node] = tensors[node]._replace(layout=(*layout[:position], None, *layout[position + 1 :]))
        if gathered:
            program = legalize(self.structure, tensors, demands)
        for step in program.steps:
            if step.choice and step.node.spelling:
                tensors.update(list(inner_tensors(step.node.spelling, step.choice.splits, tensors)))
        return Partition(self.structure, annotations, stages, propagation, tensors, program, self._usual)
