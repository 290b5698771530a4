"""What a sharded program costs, once it is fused: time, memory, arithmetic and traffic."""

from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import numpy as np

from axiscope.documents.hardware import Hardware
from axiscope.ir.dtensor import DTensor
from axiscope.ir.form import Form
from axiscope.ir.graph import Graph, Node
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.types import Array
from axiscope.ops.attention_gradient import ATTENTION_BACKWARD, USEFUL_SHARE
from axiscope.passes.fusion import Group
from axiscope.passes.running_order import FusedProgram
from axiscope.prediction.kernels import peak_flops
from axiscope.prediction.memory import Devices, Memory
from axiscope.prediction.timeline import Timeline
from axiscope.prediction.work import as_forward, local_flops, operations_of, product_itemsize, whole_flops
from axiscope.sharding.choices import Splits
from axiscope.sharding.legalize import ShardedProgram
from axiscope.sharding.volume import filled_share, held_bytes


class Op(NamedTuple):
    form: Form
    splits: Splits
    mesh: DeviceMesh
    times: float  # how often a step does its arithmetic
    useful: float  # and how often the model needs it done
    crowding: float = 1  # of experts: the busiest device's tokens, over the mean


class Prediction:
    """Each figure is worked out when it is first asked for. An array has one entry for each device."""

    def __init__(self, sharded: ShardedProgram, stored: Collection[Node], hardware: Hardware) -> None:
        self.sharded, self._stored, self.hardware = sharded, stored, hardware

    @cached_property
    def fused(self) -> FusedProgram:
        return FusedProgram(self.sharded, self._stored)

    @cached_property
    def devices(self) -> Devices:
        return Devices(self.sharded.devices)

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.fused, self.hardware)

    @cached_property
    def memory(self) -> Memory:
        return Memory(self.fused, self.devices)

    @property
    def seconds(self) -> float:
        return self.timeline.seconds

    @property
    def peak_bytes(self) -> int:
        return int(self.memory.peaks.max())

    @property
    def room(self) -> float:
        """The most that a device can hold."""
        return self.hardware.memory_bytes - self.hardware.reserve_bytes

    @cached_property
    def weight_bytes(self) -> Array:
        tensors = Counter[DTensor](
            step.tensor for step in self.sharded.steps if step.node.op == "weight" and not step.exchange
        )
        return self._total([(tensor.mesh, count * held_bytes(tensor)) for tensor, count in tensors.items()])

    @cached_property
    def ops(self) -> dict[Op, list[Node]]:
        """Those that each run computes, with equal ones together."""
        kernels = (
            item for item in self.fused.items if isinstance(item, Group) and item.root not in self.fused.prepared
        )
        found: dict[Op, list[Node]] = {}
        for step in dict.fromkeys(step for group in kernels for step in group.steps):
            node, form, choice, times = step.node, step.form, step.choice, float(self.sharded.repeats(step))
            useful = 0 if node.origin and node.origin.kind in ("recomputed", "update") else times
            if node.op == ATTENTION_BACKWARD:
                (node, choice), times = as_forward(step), times * node.attributes["passes"]
                form, useful = node.form, times * USEFUL_SHARE
            if choice and form and operations_of(form):
                mean = filled.fill.mean if (filled := choice.filled) and filled.fill else 1
                counts = times * mean, useful * mean, filled_share(filled) / mean
                found.setdefault(Op(form, choice.splits, step.tensor.mesh, *counts), []).append(node)
        return found

    @cached_property
    def flops(self) -> Array:
        counts = ((op, len(nodes) * op.times * op.crowding) for op, nodes in self.ops.items())
        return self._total([(op.mesh, count * local_flops(*op[:3])) for op, count in counts])

    @cached_property
    def model_flops(self) -> int:
        """Of the unsharded program, without what is computed again."""
        return round(sum(len(nodes) * op.useful * whole_flops(op.form) for op, nodes in self.ops.items()))

    @cached_property
    def peak_rate(self) -> float:
        """A device's FLOPs a second, if it did each of the program's products at the peak for its element type."""
        by_itemsize: dict[float, float] = defaultdict(float)
        for op, nodes in self.ops.items():
            for node in nodes if op.form.is_contraction else ():
                by_itemsize[product_itemsize(node)] += op.times * whole_flops(op.form)
        seconds = sum(flops / peak_flops(itemsize, self.hardware) for itemsize, flops in by_itemsize.items())
        return sum(by_itemsize.values()) / seconds if seconds else peak_flops(4, self.hardware)

    @property
    def mfu(self) -> float:
        return self.model_flops / (len(self.devices.ids) * self.peak_rate * self.seconds) if self.seconds else 0.0

    @cached_property
    def sent_bytes(self) -> Array:
        """A device takes part in the collectives of its own meshes, and in the transfers that leave them."""
        by_mesh = Counter[DeviceMesh]()
        for step, exchange in self.sharded.communication:
            by_mesh[exchange.before.mesh] += (
                (exchange.kind != "copy") * self.sharded.repeats(step) * exchange.sent_bytes
            )
        return self._total([(mesh, np.array(sent)) for mesh, sent in by_mesh.items()])

    def _total(self, terms: list[tuple[DeviceMesh, Array]]) -> Array:
        by_mesh: dict[DeviceMesh, Array] = {}
        for mesh, values in terms:
            by_mesh[mesh] = by_mesh.get(mesh, 0) + values
        nothing = np.zeros(len(self.devices.ids), np.int64)
        return sum((self.devices.spread(mesh, np.asarray(values)) for mesh, values in by_mesh.items()), nothing)


def unpriced_ops(graph: Graph) -> list[str]:
    """The functions of opaque calls. They count for no time, so any prediction is a lower bound."""
    calls = (node for node in graph.nodes if node.op == "call_packed")
    return list(dict.fromkeys(node.attributes["function"].partition("[")[0] for node in calls))
