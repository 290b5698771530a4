"""Says why a tensor of the backward pass or of the update lies as it does, from its cause in the forward pass."""

from collections.abc import Sequence

from axiscope.ir.dtensor import Shard
from axiscope.ir.graph import Diagnostic, Node
from axiscope.sharding.annotations import describe
from axiscope.sharding.axis_graph import Edge
from axiscope.sharding.legalize import Step
from axiscope.sharding.partition import Partition
from axiscope.sharding.reasons import Reasons
from axiscope.sharding.redistribute import REDUCING, Exchange
from axiscope.sharding.structure import TensorAxis
from axiscope.system.wording import listing


def forward_axis(axis: TensorAxis) -> TensorAxis | None:
    """The axis of the forward pass that an axis runs with, if there is one."""
    node, number = axis
    while origin := node.origin:
        if origin.like and origin.like.type.shape == node.type.shape:
            node = origin.like
        elif origin.op and origin.op.form and node.form:
            loop = next((old for old, own in origin.follows if own is node.form.loops[number]), None)
            return (origin.op, origin.op.form.loops.index(loop)) if loop in origin.op.form.loops else None
        else:
            return None
    return node, number


def _primal(node: Node) -> Node:
    while node.origin and node.origin.like:
        node = node.origin.like
    return node


class StepReasons(Reasons):
    def __init__(self, partition: Partition) -> None:
        super().__init__(partition)
        assert partition.forward is not None
        self._forward = Reasons(partition.forward)

    def conflicts(self) -> list[Diagnostic]:
        return self._forward.conflicts()

    def route(self, axis: TensorAxis, position: int) -> list[Edge[TensorAxis]]:
        return [] if axis[0].origin else self._forward.route(axis, position)

    def stops(self, axis: TensorAxis) -> list[tuple[Edge[TensorAxis], str]]:
        return [] if axis[0].origin else self._forward.stops(axis)

    def axis(self, axis: TensorAxis) -> str:
        node = axis[0]
        if not node.origin:
            return self._forward.axis(axis)
        positions = self.splitting(axis)
        if asked := self._asking(node, positions):
            return f"It is split by {asked}."
        if not (own := forward_axis(axis)):
            state = "split" if positions else "whole"
            return f"It is {state} as the loops of `{(node.origin.op or _primal(node)).name}` are in the forward pass."
        return f"It runs with `{own[0].name}` axis {own[1]} of the forward pass. {self._forward.axis(own)}"

    def _asking(self, node: Node, positions: Sequence[int]) -> str | None:
        """The rule on a tensor after the forward pass, or on one that it follows, that names these mesh axes."""
        waiting = [node]
        for each in waiting:
            annotation = self._partition.annotations.get(each)
            if each.origin and annotation and any(annotation.placement.entries[at] != "?" for at in positions):
                return describe(each, annotation)
            if each.origin and each.origin.like:
                sums = self._partition.structure.graph.consumers[each] if each.is_weight_gradient else ()
                waiting += [other for other in (each.origin.like, *sums) if other not in waiting]
        return None

    def _split_of(self, op: Node, positions: tuple[int, ...]) -> str:
        """Why the forward pass split an op on these mesh axes."""
        causes = []
        for position in positions:
            around = (self._demanding(op, position), *op.operands, op)
            entries = ((node, self._partition.tensors[node].layout[position : position + 1]) for node in around if node)
            split = next((node for node, entry in entries if entry and isinstance(entry[0], Shard)), op)
            causes.append(self._cause(split, position))
        return listing(dict.fromkeys(causes))

    def _source(self, step: Step) -> Node | None:
        """The forward op whose split has left a gradient in terms."""
        while partial := [operand for operand in step.operands if operand.tensor.is_partial and operand.operands]:
            step = partial[0]
        return step.node.origin.op if step.node.origin else step.node

    def collective(self, step: Step, exchange: Exchange) -> str:
        reader, node, positions = step.reader, step.node, exchange.mesh_axes
        assert reader is not None
        if not reader.origin:
            return self._forward.collective(step, exchange)
        if exchange.kind in ("copy", "transfer"):
            return super().collective(step, exchange) + self._crossing(node, exchange)
        names, primal = listing(exchange.before.mesh.names[position] for position in positions), _primal(node)
        if exchange.kind in REDUCING:
            return self._summed(step, exchange, names)
        change = f"from {exchange.before.placement} to {exchange.after.placement} on {names}"
        if not (op := reader.origin.op):
            asked = next(filter(None, (self._asking(operand, positions) for operand in reader.operands)), None)
            if asked and reader.replaces is primal:
                return f"Each device has updated only its own part of `{primal.name}`, because of {asked}."
            return f"`{reader.name}` reads `{node.name}`, which goes {change} to lie as `{_primal(reader).name}` does."
        cause = f"The forward pass split `{op.name}` in that way, because of {self._split_of(op, positions)}."
        if reader.origin.kind == "recomputed":
            return f"`{op.name}` is computed again, and so `{primal.name}` goes {change} again. {cause}"
        if not node.origin:
            return (
                f"The gradient of `{op.name}` reads `{node.name}`, which is kept in shards because of "
                f"{self._split_of(node, positions)}. So it is fetched again, {change}."
            )
        if reader is node:
            return f"`{node.name}` goes {change}, to lie as `{primal.name}` does. {cause}"
        return f"The gradient of `{op.name}` needs `{node.name}` to go {change}. {cause}"

    def _crossing(self, node: Node, exchange: Exchange) -> str:
        if exchange.kind == "copy" or not node.origin:
            return ""
        if node.phase == "update":
            return " The two stages share a tied weight, so each adds the other's gradient, once a step."
        return f" It is the gradient of `{_primal(node).name}`, which came the other way in the forward pass."

    def _summed(self, step: Step, exchange: Exchange, names: str) -> str:
        node, primal, positions = step.node, _primal(step.node), exchange.mesh_axes
        op = self._source(step.operands[0]) or primal
        split = f"In the forward pass `{op.name}` is split on {names}, because of {self._split_of(op, positions)}."
        if node.phase == "update" and primal.op != "weight":
            return f"{split} So each device has the loss of its own share."
        if not node.origin or node.origin.kind in ("helper", "recomputed"):
            return f"{split} So each device has a partial sum of `{node.name}`."
        text = f"{split} Each of those devices used `{primal.name}`, and so has one term of its gradient."
        if primal.op == "weight":
            is_once = node.phase == "update"
            text += " The terms are added up over the microbatches first, and reduced once a step." * is_once
        if exchange.kind == "reduce_scatter":
            cause = self._asking(node, positions) or self._split_of(primal, positions)
            text += f" A device keeps only its part of the total, because of {cause}."
        return text
