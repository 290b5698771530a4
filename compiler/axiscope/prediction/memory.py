"""What each device holds at each moment of a fused program, by kind."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from axiscope.ir.dtensor import DTensor
from axiscope.ir.graph import Node
from axiscope.ir.liveness import lifetimes
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.types import Array
from axiscope.passes.running_order import FusedProgram, result_of
from axiscope.sharding.legalize import Step
from axiscope.sharding.volume import distinct, fullest, held_bytes

KINDS = ("weights", "activations")  # those that a forward pass has


class Devices:
    """Turns figures over a mesh into figures for each of a program's devices."""

    def __init__(self, ids: Sequence[int]) -> None:
        self.ids = np.array(ids)
        self._places: dict[DeviceMesh, Array] = {}

    def spread(self, mesh: DeviceMesh, values: Array) -> Array:
        if mesh not in self._places:
            self._places[mesh] = np.searchsorted(self.ids, mesh.devices)
        found = np.zeros(len(self.ids), values.dtype)
        found[self._places[mesh]] = np.broadcast_to(values, mesh.shape).ravel()
        return found


class Memory:
    """Devices that hold equal bytes throughout are a class. `held[moment, class, kind]` is in bytes."""

    def __init__(self, program: FusedProgram, devices: Devices) -> None:
        self._program, self._devices = program, devices
        aliases, outputs = program.aliases, program.sharded.outputs
        moments = [
            []
            if (result := result_of(item)) in program.prepared
            else [aliases.get(step, step) for step in (*item.operands, result)]
            for item in program.items
        ]
        # A weight that only preparation reads is dropped after that.
        used = dict.fromkeys(step for steps in (*moments, outputs) for step in steps)
        given = [step for step in used if step in program.prepared or not (step.choice or step.exchange)]
        self.lifetimes = lifetimes(moments, given, (aliases.get(step, step) for step in outputs))
        numbers: dict[DTensor, int] = {}
        rows = [numbers.setdefault(step.tensor, len(numbers)) for step in self.lifetimes]
        self.classes, table = self._classify(list(numbers))
        kinds, (first, last) = list(map(self.kind, self.lifetimes)), np.transpose(list(self.lifetimes.values()))
        changes = np.zeros((len(moments) + 1, len(KINDS), table.shape[1]), np.int64)
        np.add.at(changes, (first, kinds), table[rows])
        np.subtract.at(changes, (last + 1, kinds), table[rows])
        self.held = changes.cumsum(axis=0)[:-1].transpose(0, 2, 1)

    @cached_property
    def _weights(self) -> set[Step]:
        """With their gathered and rearranged copies. What constants alone give, such as a rotary table, is none."""
        found: set[Step] = set()
        for step in self._program.sharded.live_steps:
            if step.node.op == "weight" or not found.isdisjoint(step.operands):
                found.add(step)
        return found & self._program.from_weights

    def kind(self, step: Step) -> int:
        return int(step not in self._weights)

    def _classify(self, tensors: list[DTensor]) -> tuple[Array, Array]:
        """Each device's class, and what a device of each class holds of each tensor."""
        spread, patterns = self._devices.spread, dict[tuple[DeviceMesh, tuple[int, ...], bytes], Array]()
        keys = []
        for tensor in tensors:
            held = held_bytes(tensor)
            ranks = (
                np.unique(held, return_inverse=True)[1].reshape(held.shape) if held.min() < held.max() else np.array(0)
            )
            keys.append(key := (tensor.mesh, ranks.shape, ranks.tobytes()))
            if key not in patterns:
                patterns[key] = spread(tensor.mesh, ranks + 1)
        classes = np.zeros(len(self._devices.ids), np.int64)
        for pattern in patterns.values():
            _, first, classes = np.unique(
                classes * (pattern.max() + 1) + pattern, return_index=True, return_inverse=True
            )
        sizes = (np.concatenate([[0], distinct(held_bytes(tensor))]) for tensor in tensors)
        return classes, np.stack([size[patterns[key][first]] for size, key in zip(sizes, keys, strict=True)])

    @cached_property
    def peaks(self) -> Array:
        """Of each device."""
        return np.asarray(self.held.sum(axis=2).max(axis=0)[self.classes])

    @cached_property
    def fullest_at(self) -> tuple[int, int]:
        """The moment of the highest peak, and the class that has it."""
        totals = self.held.sum(axis=2)
        moment, kind_of_device = np.unravel_index(totals.argmax(), totals.shape)
        return int(moment), int(kind_of_device)

    def largest_activations(self, count: int) -> list[tuple[Node, int]]:
        """On the fullest device at its peak, each with the bytes of all its copies."""
        moment, own = self.fullest_at
        device = int(self._devices.ids[np.argmax(self.classes == own)])
        alive = [step for step, (first, last) in self.lifetimes.items() if first <= moment <= last and self.kind(step)]
        mine = {mesh for mesh in {step.tensor.mesh for step in alive} if device in mesh.devices}
        sizes = Counter[Node]()
        for step in alive:
            sizes[step.node] += fullest(step.tensor)[0] * (step.tensor.mesh in mine)
        return (+sizes).most_common(count)
