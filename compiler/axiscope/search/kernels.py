"""How a program fuses when nothing is split. An exchange can only part such kernels, so they bound a plan's cost."""

from collections.abc import Collection

from axiscope.ir.graph import Node
from axiscope.passes.fusion import Group, result_of
from axiscope.passes.running_order import FusedProgram, on_one_device
from axiscope.sharding.legalize import ShardedProgram


class Kernels:
    def __init__(self, program: ShardedProgram, stored_weights: Collection[Node]) -> None:
        fused = FusedProgram(on_one_device(program), stored_weights)
        self.from_weights = {step.node for step in fused.from_weights}
        self.live = {step.node for step in fused.sharded.live_steps}
        self.in_memory = {result_of(item).node for item in fused.items}
        self.stored: set[Node] = set()  # what a run makes in memory of its own
        self.leading: set[Node] = set()  # of each kernel, the op that stands for its time
        self.tails: set[Node] = set()  # results of a reduction that only the rest of its own kernel reads
        self.layers: dict[Node, int] = {}  # the weights of one are gathered while the one before computes
        for number, layer in enumerate(fused.layers(fused.items)):
            for item in layer:
                step, steps = result_of(item), item.steps if isinstance(item, Group) else [item]
                self.layers |= {each.node: number for each in steps if each.node not in self.layers}
                if step in fused.prepared or step in fused.aliases or not step.choice:
                    continue
                nodes = [each.node for each in steps]
                reducing = [node for node in nodes if node.form and node.form.reductions]
                self.stored.add(step.node)
                self.leading.add(next(iter(reducing), step.node))
                for node in nodes[:-1]:
                    self.tails.update([node] if node in reducing or not self.tails.isdisjoint(node.operands) else [])
