"""What a sharded program costs each device: memory, arithmetic, traffic and predicted time."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from axiscope.documents.hardware import Hardware
from axiscope.ir.dtensor import DTensor, Shard
from axiscope.ir.expression import INDEX
from axiscope.ir.form import Form
from axiscope.ir.graph import Graph
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.types import Array, TensorType
from axiscope.sharding.legalize import ShardedProgram, Step
from axiscope.sharding.loops import Choice, Splits
from axiscope.sharding.redistribute import Exchange
from axiscope.sharding.volume import fullest, held_bytes, local_sizes

ALIASING = ("annotate_sharding", "reshape")


@dataclass(frozen=True)
class DeviceCost:
    device: int
    weight_bytes: int
    peak_bytes: int
    flops: int


class StepCost(NamedTuple):
    """Of the busiest device."""

    flops: int
    bytes: int  # read and written by an op, or sent by an exchange
    seconds: float


def is_alias(step: Step) -> bool:
    """Whether the result is its operand's memory under another name or shape."""
    if step.exchange:
        return step.exchange.kind == "copy" and not step.exchange.sent_bytes
    same_bytes = step.choice is not None and step.node.op in ALIASING
    return same_bytes and fullest(step.tensor)[0] == fullest(step.operands[0].tensor)[0]


def by_device(devices: Sequence[int], mesh: DeviceMesh, values: Array) -> Array:
    spread = np.zeros(len(devices), values.dtype)
    spread[np.searchsorted(devices, mesh.devices)] = np.broadcast_to(values, mesh.shape).ravel()
    return spread


def _live_bytes(program: ShardedProgram, held: Callable[[DTensor], Array]) -> Iterator[Array]:
    """What is in memory during each step, in one array that changes.

    Weights and constants stay for the whole run. Any other tensor lives until its last reader has run.
    """
    memory = {step: step for step in program.steps}
    last_reader: dict[Step, Step | None] = {}
    for step in program.steps:
        if is_alias(step):
            memory[step] = memory[step.operands[0]]
        last_reader.update((memory[used], step) for used in (step, *step.operands))
    last_reader.update((memory[output], None) for output in program.outputs)
    given = [step for step in program.steps if _is_given(step)]
    last_reader.update((step, None) for step in given if step.node.op != "input")
    live = np.zeros_like(held(program.steps[0].tensor))
    for step in given:
        live += held(step.tensor)
    for step in program.steps:
        if not _is_given(step) and memory[step] is step:
            live += held(step.tensor)
        yield live
        for used in {memory[used] for used in (step, *step.operands)}:
            if last_reader[used] is step:
                live -= held(used.tensor)


def device_costs(program: ShardedProgram) -> list[DeviceCost]:
    devices = program.devices
    held = cache(lambda tensor: by_device(devices, tensor.mesh, held_bytes(tensor)))
    work = cache(lambda form, splits, mesh: by_device(devices, mesh, local_flops(form, splits, mesh)))
    weights, peak, flops = np.zeros(len(devices), np.int64), np.zeros(len(devices), np.int64), np.zeros(len(devices))
    for step, live in zip(program.steps, _live_bytes(program, held), strict=False):
        np.maximum(peak, live, out=peak)
        if step.node.op == "weight" and _is_given(step):
            weights += held(step.tensor)
        if step.choice and step.node.form and step.node.form.operations:
            flops += work(step.node.form, step.choice.splits, step.tensor.mesh)
    return [DeviceCost(device, int(weights[i]), int(peak[i]), int(flops[i])) for i, device in enumerate(devices)]


def memory_curves(program: ShardedProgram) -> list[tuple[list[int], Array]]:
    """Each set of devices that hold equal bytes throughout, and those bytes during each step."""
    devices = np.array(program.devices)
    tensors = {tensor: row for row, tensor in enumerate(dict.fromkeys(step.tensor for step in program.steps))}
    table = np.stack([by_device(program.devices, tensor.mesh, held_bytes(tensor)) for tensor in tensors])
    distinct, sets = np.unique(table, axis=1, return_inverse=True)
    curves = np.stack([live.copy() for live in _live_bytes(program, lambda tensor: distinct[tensors[tensor]])])
    found = [(devices[sets == number].tolist(), curve) for number, curve in enumerate(curves.T)]
    return sorted(found, key=lambda pair: pair[0])


def busiest_sent_bytes(program: ShardedProgram) -> int:
    """A device takes part in the collectives of its own meshes, and in the transfers that leave them."""
    by_mesh = Counter[DeviceMesh]()
    for _, exchange in program.communication:
        by_mesh[exchange.before.mesh] += 0 if exchange.kind == "copy" else exchange.sent_bytes
    return int(np.max(sum(by_device(program.devices, mesh, np.array(sent)) for mesh, sent in by_mesh.items())))


def unpriced_ops(graph: Graph) -> list[str]:
    """The functions of opaque calls. They count for no time, so any prediction is a lower bound."""
    calls = (node for node in graph.nodes if node.op == "call_packed")
    return list(dict.fromkeys(node.attributes["function"].partition("[")[0] for node in calls))


def _is_given(step: Step) -> bool:
    return step.choice is None and step.exchange is None


@lru_cache(maxsize=1 << 12)
def local_flops(form: Form, splits: Splits, mesh: DeviceMesh) -> Array:
    """Per device, as an array that broadcasts to the mesh's shape."""
    extents = {}
    for loop in {split.loop for split in splits if split}:
        layout = tuple(Shard(0, split.cut) if split and split.loop is loop else None for split in splits)
        extents[loop] = local_sizes(DTensor(TensorType((loop.extent,), INDEX), mesh, layout))[0].astype(float)
    repeats = (math.prod(extents.get(loop, float(loop.extent)) for loop in loops) for loops in form.operations)
    return np.asarray(sum(repeats), float)


@lru_cache(maxsize=1 << 12)
def op_cost(form: Form, choice: Choice, hardware: Hardware) -> StepCost:
    flops = float(local_flops(form, choice.splits, choice.result.mesh).max())
    result = fullest(choice.result)[0]
    reads = [fullest(operand)[0] for operand in choice.needed]
    if not form.reductions:
        # A lookup or a slice reads no more elements of an operand than it makes.
        made = result // form.result.itemsize
        reads = [min(read, made * operand.itemsize) for read, operand in zip(reads, form.operands, strict=True)]
    compute, moved = flops / (hardware.efficiency * hardware.flops), result + sum(reads)
    return StepCost(int(flops), moved, max(compute, moved / hardware.memory_bandwidth, hardware.kernel_seconds))


@lru_cache(maxsize=1 << 12)
def exchange_seconds(exchange: Exchange, hardware: Hardware) -> float:
    if exchange.kind == "slice":
        return 0.0
    if exchange.kind == "copy":
        return exchange.sent_bytes / hardware.host_bandwidth + (hardware.latency_seconds if exchange.sent_bytes else 0)
    steps = {"all_reduce": 2 * (exchange.group_size - 1), "permute": 1, "transfer": 1}
    rate = hardware.link_bandwidth
    if _crosses_nodes(exchange, hardware.devices_per_node):
        rate = hardware.network_bandwidth or rate
    return steps.get(exchange.kind, exchange.group_size - 1) * hardware.latency_seconds + exchange.sent_bytes / rate


def _crosses_nodes(exchange: Exchange, devices_per_node: int) -> bool:
    source, target = exchange.before.mesh, exchange.after.mesh
    if exchange.kind == "transfer":
        return len({device // devices_per_node for device in (*source.devices, *target.devices)}) > 1
    nodes = np.reshape(source.devices, source.shape) // devices_per_node
    return bool(np.ptp(nodes, axis=exchange.mesh_axes).any())


def step_cost(step: Step, hardware: Hardware) -> StepCost:
    if step.exchange:
        return StepCost(0, step.exchange.sent_bytes, exchange_seconds(step.exchange, hardware))
    if step.choice and step.node.form and not is_alias(step):
        return op_cost(step.node.form, step.choice, hardware)
    return StepCost(0, 0, 0.0)


def predicted_seconds(program: ShardedProgram, hardware: Hardware) -> float:
    """Steps run one after another, each as slow as its busiest device."""
    return sum((step_cost(step, hardware).seconds for step in program.steps), 0.0)
