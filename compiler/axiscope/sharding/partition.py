"""The partitioner as a whole: propagate, legalize, and keep the better of the two orders of annotations."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property

from axiscope.ir.cut import Cut
from axiscope.ir.dtensor import DTensor
from axiscope.ir.graph import Annotation, Node, Program
from axiscope.ir.mesh import DeviceMesh
from axiscope.sharding.annotations import Rules, assign_meshes, resolve_annotations
from axiscope.sharding.choices import Demands
from axiscope.sharding.grain import Grain
from axiscope.sharding.inner import demands_of, inner_tensors
from axiscope.sharding.legalize import ShardedProgram, Step, legalize
from axiscope.sharding.neighbourhood import Neighbourhoods
from axiscope.sharding.partials import SUM, left_partial
from axiscope.sharding.propagation import Propagation
from axiscope.sharding.redistribute import REDUCING, Exchange
from axiscope.sharding.structure import Structure
from axiscope.sharding.volume import fullest

ROUNDS = 3  # of settling neighbourhoods


def comes_with_a_split(step: Step, exchange: Exchange) -> bool:
    """Whether it is the least that splitting such an axis costs, and no sign of a conflict."""
    return exchange.kind in REDUCING or step.part == "totals" or exchange.is_halo


@dataclass(frozen=True, eq=False)
class Partition:
    structure: Structure
    annotations: Mapping[Node, Annotation]
    stages: Mapping[Node, int]  # the number of each tensor's mesh
    propagation: Propagation
    tensors: Mapping[Node, DTensor]
    program: ShardedProgram
    demands: Mapping[Node, Demands]
    moved: Set[Node] = frozenset()  # laid out otherwise than propagation had it, so that fewer bytes are sent
    usual: Rules = ()  # those of a standard layout, whose collectives are what it is known for and no slip
    forward: "Partition | None" = None  # of a training step's forward pass alone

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
        if comes_with_a_split(step, exchange) or step.reader.origin:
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

    @cached_property
    def grain(self) -> Grain:
        return Grain(self.structure)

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
        is_standard = bool(self._usual) and rules == self._usual
        for position in () if is_standard else range(len(best.propagation.graphs)):
            if best.has_conflicts(position) and self._has_both_kinds(annotations, position):
                other = self._attempt(annotations, stages, weights_first | {position})
                may_lead = best.moves_activations(position) or position in other.scattered_axes
                if not other.has_conflicts(position) or (may_lead and self._price(other) < self._price(best)):
                    best, weights_first = other, weights_first | {position}
        if not is_standard:
            # A split that goes on past a norm costs only statistics there, but may cost far more further on.
            stops = False
            if best.propagation.has_passed_a_statistic:
                other = self._attempt(annotations, stages, weights_first, stops_at_statistics=True)
                if stops := self._price(other)[0] < self._price(best)[0]:
                    best = other
            if cuts := _cuts_that_stay(best):
                best = min(best, self._attempt(annotations, stages, weights_first, cuts, stops), key=self._price)
            best = self._settled(best)
        return self._with_inner_tensors(self._with_partials(best))

    def _settled(self, partition: Partition) -> Partition:
        tensors, demands = dict(partition.tensors), dict(partition.demands)
        neighbourhoods = Neighbourhoods(self.structure, self.grain, tensors, demands, partition.propagation.is_bound)
        # Each of two gathers may gain most by going sideways, where both together gain more by going upstream.
        for sideways in (False, *[True] * ROUNDS):
            if not neighbourhoods.settle(partition.program, sideways):
                if sideways:
                    break
                continue
            changed = self._changed(partition, dict(tensors), dict(demands), frozenset(neighbourhoods.changed))
            if changed is partition:
                break
            partition = changed
        return partition

    def _with_partials(self, partition: Partition) -> Partition:
        found = left_partial(self.structure, partition.program, partition.tensors, partition.propagation.is_bound)
        if not found:
            return partition
        tensors, demands = dict(partition.tensors), dict(partition.demands)
        choices = {step.node: step.choice for step in partition.program.steps if step.choice}
        readers = self.program.graph.without_inner.consumers
        for node, position in found:  # in program order, so that a reader that is partial itself is told twice
            tensors[node] = tensors[node].with_entry(position, SUM)
            own = choices[node].splits[position] if choices[node].result.layout[position] == SUM else None
            for op, split in (node, own), *((reader, None) for reader in readers[node]):
                demands[op] = tuple((dict(demands.get(op, ())) | {position: split}).items())
        return self._changed(partition, tensors, demands, partition.moved)

    def _changed(
        self, partition: Partition, tensors: dict[Node, DTensor], demands: Mapping[Node, Demands], moved: Set[Node]
    ) -> Partition:
        """A change is worked out nearby, and kept only if the whole program gains."""
        program = self._legalized(tensors, demands, partition.propagation)
        changed = replace(partition, tensors=tensors, demands=demands, moved=moved, program=program)
        return changed if self._price(changed)[0] < self._price(partition)[0] else partition

    def _with_inner_tensors(self, partition: Partition) -> Partition:
        tensors = dict(partition.tensors)
        for step in partition.program.steps:
            if step.choice and step.node.spelling:
                tensors.update(inner_tensors(step.node.spelling, step.choice.splits, partition.tensors))
        return replace(partition, tensors=tensors)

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
        self,
        annotations: Mapping[Node, Annotation],
        stages: Mapping[Node, int],
        weights_first: frozenset[int],
        cuts: Mapping[tuple[Node, int], Cut] | None = None,
        stops_at_statistics: bool = False,
    ) -> Partition:
        meshes = {node: self.meshes[stage] for node, stage in stages.items()}
        propagation = Propagation(
            self.structure, self.grain, meshes, annotations, weights_first, cuts or {}, stops_at_statistics
        )
        tensors = {node: propagation.tensor(node) for node in self.program.graph.nodes}
        spelt = {node: node.spelling for node in self.program.graph.inside.values() if node.spelling}
        demands = {node: demands_of(spelling, tensors, propagation.is_bound) for node, spelling in spelt.items()}
        program = self._legalized(tensors, demands, propagation)
        return Partition(self.structure, annotations, stages, propagation, tensors, program, demands, usual=self._usual)

    def _legalized(
        self, tensors: dict[Node, DTensor], demands: Mapping[Node, Demands], propagation: Propagation
    ) -> ShardedProgram:
        """A parameter that nobody asked to split is better given whole than gathered, so this changes `tensors`."""
        tensors.update((old, tensors[new]) for old, new in self.program.graph.caches.items())
        program = legalize(self.structure, tensors, demands)
        gathered = [
            (step.node, position)
            for step, exchange in program.communication
            for position in exchange.mesh_axes
            if step.node.role not in ("activation", "state") and not propagation.is_bound(step.node, position)
        ]
        for node, position in gathered:
            tensors[node] = tensors[node].with_entry(position, None)
        return legalize(self.structure, tensors, demands) if gathered else program


def _cuts_that_stay(partition: Partition) -> dict[tuple[Node, int], Cut]:
    """An annotation names an axis and leaves its cut open. One that an op would only have to change can be the op's."""
    cuts: dict[tuple[Node, int], Cut] = {}
    for step, exchange in partition.avoidable:
        annotation, node = partition.annotations.get(step.node), step.node
        if (
            annotation
            and not step.part
            and exchange.kind == "permute"
            and exchange.before.placement == exchange.after.placement
        ):
            is_result = step.reader is node
            own, other = (exchange.after, exchange.before) if is_result else (exchange.before, exchange.after)
            if (
                (is_result or node.role != "activation")
                and not annotation.placement.stripes
                and fullest(other)[0] <= fullest(own)[0]
            ):
                # Nobody who asks for a split expects it to be rotated, so a roll has to send its borders.
                shards = ((at, shard.cut) for at, shard in other.shards if at in exchange.mesh_axes)
                shards = ((at, cut) for at, cut in shards if not any(part.shift for part in cut.parts))
                cuts |= {
                    (node, at): cut
                    for at, cut in shards
                    if cut.is_partition and partition.propagation.is_bound(node, at)
                }
    return cuts
