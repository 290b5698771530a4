"""The fused program: the kernels and exchanges of a run, in their order. It is what is priced, and what is built."""

import itertools
from collections.abc import Collection, Iterator
from functools import cached_property

from axiscope.ir.dtensor import DTensor
from axiscope.ir.graph import Node
from axiscope.ir.layers import layer_of
from axiscope.ir.mesh import DeviceMesh
from axiscope.passes.fusion import Group, Item, result_of
from axiscope.passes.merging import merged
from axiscope.passes.segments import Pass, Segment, segments_of
from axiscope.sharding.choices import Choice
from axiscope.sharding.legalize import ShardedProgram, Step
from axiscope.sharding.redistribute import REDUCING
from axiscope.sharding.volume import holds_as_many

ALIASING = ("annotate_sharding", "reshape")


class FusedProgram:
    """`stored` are the weights that come with the program, and so are the same in every run unless they learn.

    `items` are the work of one microbatch and the update. A run does the `passes`, each over one of the `segments`.
    """

    def __init__(self, sharded: ShardedProgram, stored: Collection[Node] = ()) -> None:
        self.sharded, work = sharded, merged(sharded)
        self.from_weights: set[Step] = set()  # what depends on no input
        self.prepared: set[Step] = set()  # what is loaded or computed once, before the first run
        changing = {step.node for pair in sharded.replaced.items() for step in pair}
        for item in work:
            step, operands = result_of(item), item.operands
            if step.node.op != "input" and self.from_weights.issuperset(operands):
                self.from_weights.add(step)
                is_fixed = isinstance(item, Group) or step.node.op == "constant" or step.node in stored
                if is_fixed and step.node not in changing and not step.exchange and self.prepared.issuperset(operands):
                    self.prepared.add(step)
        self.segments, self.passes = [Segment("forward", None, 0, work)], [Pass(0, 0)]
        if sharded.training:
            self.segments, self.passes = segments_of(work, sharded.training, self.prepared)
        self.beside = {step for step, _ in sharded.communication if self._goes_beside(step)}  # the compute stream
        for segment in self.segments if self.beside else ():
            segment.items[:] = segment.items if segment.kind == "update" else self._overlapping(segment.items)
        self.items = [item for segment in self.segments for item in segment.items]
        ends = itertools.accumulate((len(segment.items) for segment in self.segments), initial=0)
        self.moments = [range(*pair) for pair in itertools.pairwise(ends)]  # of each segment

    def _goes_beside(self, step: Step) -> bool:
        """Frameworks overlap the gathers of weights and of saved activations, and the reduction of gradients."""
        assert step.exchange is not None
        if step.phase == "update":
            return step.exchange.kind in REDUCING
        is_saved = step.phase != step.node.phase and step.exchange.kind == "all_gather"
        return step.exchange.kind != "copy" and (step in self.from_weights or step.node.is_weight_gradient or is_saved)

    @cached_property
    def aliases(self) -> dict[Step, Step]:
        """Results that are another step's memory under a new name or shape, with that step."""
        found: dict[Step, Step] = {}
        own = {*self.sharded.outputs, *self.prepared}  # an output is handed over, and a weight is rearranged at will
        for item in self.items:
            if isinstance(item, Group):
                if all(step.node.op in ALIASING for step in item.steps):
                    (source,) = item.operands
                    origin = source
                    while origin.exchange and origin.exchange.kind == "copy":  # a run makes it only when it is read
                        origin = origin.operands[0]
                    is_made = origin.operands and own.isdisjoint((item.root, origin, found.get(source, source)))
                    is_same_type = source.tensor.type.dtype == item.root.tensor.type.dtype  # one may be widened
                    if is_made and is_same_type and holds_as_many(source.tensor, item.root.tensor):
                        found[item.root] = found.get(source, source)
            elif item.exchange and item.exchange.kind == "copy" and not item.exchange.sent_bytes:
                found[item] = found.get(item.operands[0], item.operands[0])
        return found

    def _overlapping(self, work: list[Item]) -> list[Item]:
        """As in FSDP, a layer's weights are gathered during the layer before it, and its gradients reduced during the
        next. A saved activation is gathered during the product before its reader."""
        makers, layers = {result_of(item): item for item in work}, list(self.layers(work))
        order: dict[Item, None] = {}
        sent: set[Step] = set()  # gradients that are being reduced, and what is made from them
        waiting: list[Item] = []

        def add(item: Item) -> None:
            if item not in order:
                for operand in filter(None, map(makers.get, item.operands)):
                    add(operand)
                order[item] = None

        for number, layer in enumerate(layers):
            for item in (item for each in layers[number : number + 2] for item in each):
                if isinstance(item, Step) and item.exchange and item in self.from_weights:
                    add(item)
            earlier, waiting, own, product = waiting, [], list[Item](), 0
            for item in layer:
                step = result_of(item)
                if (step in self.beside and step.node.is_weight_gradient) or not sent.isdisjoint(item.operands):
                    sent.add(step)
                    waiting.append(item)
                else:
                    own.insert(product if step in self.beside and step not in self.from_weights else len(own), item)
                    if isinstance(item, Group) and any(_sums_products(each.node) for each in item.steps):
                        product = len(own) - 1
            for item in (*own, *earlier, *(each for each in waiting if each in self.beside)):
                add(item)
        for item in waiting:
            add(item)
        return list(order)

    def layers(self, work: list[Item]) -> Iterator[list[Item]]:
        """Outside numbered layers, each kernel that sums or looks up stands for one. Weights go with their reader."""
        layer: list[Item] = []
        waiting: list[Item] = []
        scope: tuple[str, ...] = ()
        is_full = False
        for item in work:
            waiting.append(item)
            if isinstance(item, Group) and item.root not in self.from_weights:
                heavy = [step.node for step in item.steps if step.node.op == "take" or _sums_products(step.node)]
                here = layer_of(item.root.node.scope)
                if layer and (here != scope or (not here and is_full)):
                    yield layer
                    layer, is_full = [], False
                layer += waiting
                waiting, scope, is_full = [], here, is_full or bool(heavy)
        yield layer + waiting


def _sums_products(node: Node) -> bool:
    return node.form is not None and node.form.is_contraction


def stored_steps(program: ShardedProgram) -> set[Step]:
    """Those that a run leaves in memory. Any other is dead, or lives only inside a kernel."""
    return set(map(result_of, merged(program)))


def on_one_device(program: ShardedProgram) -> ShardedProgram:
    """The same ops on the same targets, unsharded."""
    mesh = DeviceMesh.create((1,), ("device",))
    targets = {step.node: step.target for step in program.steps if step.choice}
    steps: dict[Node, Step] = {}
    for node in program.placed:
        tensor, operands = DTensor(node.type, mesh, (None,)), tuple(steps[operand] for operand in node.operands)
        choice = Choice((None,), tuple(operand.tensor for operand in operands), tensor) if node.form else None
        steps[node] = Step(node, tensor, operands, choice, target=targets.get(node, "llvm"), form=node.form)
    return ShardedProgram(
        tuple(steps.values()), steps, tuple(steps[step.node] for step in program.outputs), program.training
    )
