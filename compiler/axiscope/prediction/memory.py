"""What each device holds at each moment of a fused program, by kind."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from axiscope.ir.dtensor import DTensor
from axiscope.ir.graph import Node
from axiscope.ir.layers import family_of
from axiscope.ir.liveness import Lifetime, lifetimes
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.types import Array
from axiscope.ops.experts import MATMULS
from axiscope.passes.fusion import Group, result_of
from axiscope.passes.running_order import FusedProgram
from axiscope.sharding.legalize import Step
from axiscope.sharding.volume import distinct, fullest, held_bytes

WEIGHTS, GRADIENTS, OPTIMIZER, CACHE, ACTIVATIONS = KINDS = range(5)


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


class Peak(NamedTuple):
    moment: int
    device_class: int
    held: Array  # by kind


class Memory:
    """Devices that hold equal bytes throughout are a class. `held[moment, class, kind]` is in bytes.

    That is for a microbatch that goes through alone. During a pass, `others[pass, class, kind]` comes on top.
    """

    def __init__(self, program: FusedProgram, devices: Devices) -> None:
        self._program, self._devices = program, devices
        aliases, roots = program.aliases, program.sharded.roots
        moments = [
            []
            if (result := result_of(item)) in program.prepared
            else [aliases.get(step, step) for step in (*item.operands, result)]
            for item in program.items
        ]
        # A weight that only preparation reads is dropped after that.
        used = dict.fromkeys(step for steps in (*moments, roots) for step in steps)
        given = [step for step in used if step in program.prepared or not (step.choice or step.exchange)]
        lives = lifetimes(moments, given, (aliases.get(step, step) for step in program.sharded.outputs))
        self.lifetimes = {step: life for step, life in lives.items() if not _is_in_place(step.node)}
        self.scratch = dict.fromkeys(_scratch(program), Lifetime(0, len(moments) - 1))
        self.lifetimes |= self.scratch
        numbers: dict[DTensor, int] = {}
        rows = [numbers.setdefault(step.tensor, len(numbers)) for step in self.lifetimes]
        self.classes, table = self._classify(list(numbers))
        kinds, (first, last) = list(map(self.kind, self.lifetimes)), np.transpose(list(self.lifetimes.values()))
        begun, ended = np.zeros((2, len(moments) + 1, len(KINDS), table.shape[1]), np.int64)
        np.add.at(begun, (first, kinds), table[rows])
        np.add.at(ended, (last + 1, kinds), table[rows])
        during = (begun - ended).cumsum(axis=0).transpose(0, 2, 1)
        self.held, before = during[:-1], during - begun.transpose(0, 2, 1)
        before[0] = self._lasting([*given, *self.scratch], table, numbers)
        starts, stops = np.transpose([(each.start, each.stop) for each in program.moments])
        order = [each.segment for each in program.passes]
        left = (before[stops] - before[starts])[order]  # what each pass leaves behind, or frees
        self.others = before[0] + left.cumsum(axis=0) - left - before[starts][order]

    def _lasting(self, given: Sequence[Step], table: Array, numbers: Mapping[DTensor, int]) -> Array:
        found = np.zeros((len(KINDS), table.shape[1]), np.int64)
        np.add.at(found, list(map(self.kind, given)), table[[numbers[step.tensor] for step in given]])
        return found.T

    @cached_property
    def _weights(self) -> set[Step]:
        """With their gathered and rearranged copies. What constants alone give, such as a rotary table, is none."""
        found: set[Step] = set()
        for step in self._program.sharded.live_steps:
            if step.node.op == "weight" or not found.isdisjoint(step.operands):
                found.add(step)
        return found & self._program.from_weights

    def kind(self, step: Step) -> int:
        if step.node.is_weight_gradient:
            return ACTIVATIONS if step in self.scratch else GRADIENTS
        if step.node.op == "state" and step.node.phase == "update":
            return OPTIMIZER
        if step.node.op == "state" and not step.node.origin:
            return CACHE
        return WEIGHTS if step in self._weights else ACTIVATIONS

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
    def _pass_peaks(self) -> Array:
        """By pass and class."""
        totals, program = self.held.sum(axis=2), self._program
        alone = np.array([totals[each.start : each.stop].max(axis=0) for each in program.moments])
        return np.asarray(alone[[each.segment for each in program.passes]] + self.others.sum(axis=2))

    @cached_property
    def peaks(self) -> Array:
        """Of each device."""
        return np.asarray(self._pass_peaks.max(axis=0)[self.classes])

    @cached_property
    def fullest_at(self) -> Peak:
        number, own = map(int, np.unravel_index(self._pass_peaks.argmax(), self._pass_peaks.shape))
        moments = self._program.moments[self._program.passes[number].segment]
        moment = moments[self.held[moments.start : moments.stop, own].sum(axis=1).argmax()]
        return Peak(moment, own, self.held[moment, own] + self.others[number, own])

    def _activations(self, is_counted: Callable[[Step, Lifetime], bool]) -> Counter[Node]:
        """On the fullest device, each with the bytes of all its copies."""
        device = int(self._devices.ids[np.argmax(self.classes == self.fullest_at.device_class)])
        steps = [step for step, life in self.lifetimes.items() if is_counted(step, life) and step not in self.scratch]
        mine, sizes = {mesh for mesh in {step.tensor.mesh for step in steps} if device in mesh.devices}, Counter[Node]()
        for step in steps:
            sizes[step.node] += fullest(step.tensor)[0] * (step.tensor.mesh in mine and self.kind(step) == ACTIVATIONS)
        return +sizes

    def largest_activations(self, count: int) -> list[tuple[Node, int]]:
        """At the peak."""
        return self._activations(lambda _, life: life.first <= self.fullest_at.moment <= life.last).most_common(count)

    @cached_property
    def saved(self) -> Counter[Node]:
        """What the forward pass of one microbatch keeps for its backward pass."""
        pairs = zip(self._program.segments, self._program.moments, strict=True)
        turn = min(moments.start for segment, moments in pairs if segment.kind != "forward")
        return self._activations(
            lambda step, life: life.first < turn <= life.last and step not in self._program.from_weights
        )


def _scratch(program: FusedProgram) -> list[Step]:
    """Where a matmul adds straight to a float32 gradient, frameworks still keep a 16-bit one, which layers share."""
    found: dict[tuple[DeviceMesh, str], Step] = {}
    for item in program.items if program.sharded.training else ():
        root = result_of(item).node
        for step in item.steps if isinstance(item, Group) and root.is_weight_gradient else ():
            if step.node.op in MATMULS and step.node.type.itemsize < root.type.itemsize:
                found.setdefault((step.tensor.mesh, family_of(step.node.name)), step)
    return list(found.values())


def _is_in_place(node: Node) -> bool:
    """Gradients are added up and reduced in their buffers, and the optimizer changes its state where it is."""
    return node.form is not None and (node.replaces is not None or node.phase == "update")
