"""Reads the multi-device annotations of IR 11 as meshes and placements.

ONNX has no meshes: a spec lists the devices that hold each shard. Specs with one set of devices share a mesh,
whose axes are found from the strides at which their shards change. For the devices 0 to 3:

    holders of the shards    shard of each device    stride, count    placement on a mesh of 2 × 2
    {0, 1} {2, 3}            0 0 1 1                 2, 2             S[k], R
    {0, 2} {1, 3}            0 1 0 1                 1, 2             R, S[k]
    0  1  2  3               0 1 2 3                 1, 4             S[k], S[k]
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from onnx import ModelProto, NodeProto, ShardingSpecProto

from axiscope.errors import AxiscopeError
from axiscope.frontends.onnx.bodies import subgraphs_of
from axiscope.ir.graph import Annotation, Diagnostic, Node
from axiscope.ir.mesh import MAX_DEVICES, MAX_MESH_RANK, DeviceMesh
from axiscope.ir.placement import Entry, Placement
from axiscope.ir.types import strides_of
from axiscope.ops.registry import expect

MAX_STAGES = 256


class Sharding(NamedTuple):
    meshes: tuple[DeviceMesh, ...]
    annotations: dict[Node, Annotation]
    diagnostics: list[Diagnostic]


class _Spec(NamedTuple):
    axes: tuple[int, ...]
    counts: tuple[int, ...]  # of the shards along each of the axes
    holders: tuple[tuple[int, ...], ...]  # the devices of each shard, in row-major order


def read_sharding(model: ModelProto, tensors: Mapping[str, Node]) -> Sharding:
    """The model's first configuration. `tensors` are by their names in the file. What cannot be taken is a warning."""
    chosen = model.configuration[0].name if model.configuration else None
    problems: dict[str, list[str]] = {}
    specs: dict[Node, _Spec] = {}
    for name, given in _specs(model, chosen, problems):
        # Folded and dead tensors are gone, and every device slices a constant for itself.
        if (node := tensors.get(name)) is None or node.role == "constant":
            continue
        try:
            spec = _parse(given, node.type.rank, model.configuration[0].num_devices)
            expect(specs.setdefault(node, spec) == spec, "an earlier one places the tensor otherwise")
        except AxiscopeError as error:
            problems.setdefault(error.message, []).append(name)
    stages: dict[frozenset[int], dict[Node, _Spec]] = {}
    for node, spec in specs.items():
        stages.setdefault(frozenset(itertools.chain(*spec.holders)), {})[node] = spec
    meshes, annotations = list[DeviceMesh](), dict[Node, Annotation]()
    for stage, members in enumerate(stages.values()):
        placements: dict[_Spec, Placement] = {}
        if stage < MAX_STAGES:
            mesh, placements = _best_mesh(list(members.values()))
            meshes.append(mesh)
        for node, spec in members.items():
            if spec in placements:
                annotations[node] = Annotation(placements[spec], stage)
            else:
                problems.setdefault("its devices lie on no mesh with the others'", []).append(node.name)
    diagnostics = []
    if annotations:
        others = f", the first of {len(model.configuration)}" * (len(model.configuration) > 1)
        message = (
            f"The file's configuration `{chosen}`{others} says which axes of {len(annotations)} tensors are split."
        )
        diagnostics.append(Diagnostic("note", "annotations", f"{message} Where they are cut is chosen again."))
    for problem, (first, *rest) in problems.items():
        more = f", with {len(rest)} like it" if rest else ""
        message = f"The file's annotation of `{first}` is left out{more}: {problem}."
        diagnostics.append(Diagnostic("warning", "annotations", message))
    return Sharding(tuple(meshes), annotations, diagnostics)


def _specs(
    model: ModelProto, chosen: str | None, problems: dict[str, list[str]]
) -> Iterator[tuple[str, ShardingSpecProto]]:
    """In program order, so that a tensor's maker speaks before its readers."""
    declared = {configuration.name for configuration in model.configuration}
    inner = [node for function in model.functions for node in function.node]
    inner += (node for outer in model.graph.node for graph in subgraphs_of(outer) for node in graph.node)

    def refuse(node: NodeProto, problem: str) -> None:
        problems.setdefault(problem, []).append(next(iter(node.output), node.name))

    for node in inner:
        if node.device_configurations:
            refuse(node, "it is inside a function or a subgraph")
    for node in model.graph.node:
        for configuration in node.device_configurations:
            if configuration.configuration_id not in declared:
                refuse(node, "it names a configuration that the model lacks")
            elif configuration.configuration_id == chosen:
                if configuration.HasField("pipeline_stage") and not configuration.sharding_spec:
                    refuse(node, "a pipeline stage with no sharding spec names no devices")
                for spec in configuration.sharding_spec:
                    if spec.tensor_name in node.input or spec.tensor_name in node.output:
                        yield spec.tensor_name, spec
                    else:
                        refuse(node, "it names a tensor that the node neither reads nor makes")


def _parse(spec: ShardingSpecProto, rank: int, device_count: int) -> _Spec:
    expect(0 < len(spec.device) == len(set(spec.device)), "it lists no device, or one twice")
    groups = {entry.key: tuple(sorted(entry.value)) for entry in spec.index_to_device_group_map}
    holders = tuple(groups.get(key, (key,)) for key in spec.device)
    devices = sorted(itertools.chain(*holders))
    expect(all(holders) and len(set(devices)) == len(devices), "a device holds several shards, or a shard has none")
    expect(devices[0] >= 0 and devices[-1] < device_count, "it lists a device that the configuration lacks")
    expect(len(devices) <= MAX_DEVICES, f"it passes the limit of {MAX_DEVICES:,} devices")
    expect(all(-rank <= dim.axis < rank for dim in spec.sharded_dim), "it splits an axis that the tensor lacks")
    counts = {}
    for dim in spec.sharded_dim:
        factors = [simple.num_shards for simple in dim.simple_sharding]
        expect(dim.axis % rank not in counts, "it splits an axis twice")
        expect(0 < len(factors) <= 64 and min(factors) > 0, "it has no number of shards")
        counts[dim.axis % rank] = math.prod(factors)
    counts = {axis: count for axis, count in counts.items() if count > 1}
    expect(not counts or math.prod(counts.values()) == len(holders), "it has more or fewer shards than holders")
    return _Spec(tuple(counts), tuple(counts.values()), holders if counts else (tuple(devices),))


def _best_mesh(specs: Sequence[_Spec]) -> tuple[DeviceMesh, dict[_Spec, Placement]]:
    """The devices go in ascending order, unless the order of the finest spec suits more tensors."""
    finest = tuple(itertools.chain(*max(specs, key=lambda spec: len(spec.holders)).holders))
    options = (_mesh(order, list(dict.fromkeys(specs))) for order in (tuple(sorted(finest)), finest))
    return max(options, key=lambda option: sum(spec in option[1] for spec in specs))


def _mesh(devices: tuple[int, ...], specs: Sequence[_Spec]) -> tuple[DeviceMesh, dict[_Spec, Placement]]:
    """Each mesh axis lies between two borders, each of which divides the next."""
    borders, taken = [1, len(devices)], {}
    for spec in specs:
        if (spans := _spans(devices, spec)) is not None:
            wider = sorted({*borders, *itertools.chain(*spans.values())})
            if len(wider) <= MAX_MESH_RANK + 1 and all(high % low == 0 for low, high in itertools.pairwise(wider)):
                borders, taken[spec] = wider, spans
    axes = list(itertools.pairwise(borders))[::-1] or [(1, 1)]

    def entry(spans: dict[int, tuple[int, int]], stride: int) -> Entry:
        return next((axis for axis, (low, high) in spans.items() if low <= stride < high), "R")

    placements = {spec: Placement(tuple(entry(spans, low) for low, _ in axes)) for spec, spans in taken.items()}
    return DeviceMesh.create(tuple(high // low for low, high in axes), devices=devices), placements


def _spans(devices: tuple[int, ...], spec: _Spec) -> dict[int, tuple[int, int]] | None:
    """For each split axis, after how many devices its shard changes, and after how many it starts again."""
    shard_of = {device: shard for shard, holders in enumerate(spec.holders) for device in holders}
    spans = {}
    for axis, count, step in zip(spec.axes, spec.counts, strides_of(spec.counts), strict=True):
        along = [shard_of[device] // step % count for device in devices]
        stride = along.index(1)
        if (
            not stride
            or len(devices) % (stride * count)
            or any(at // stride % count != n for at, n in enumerate(along))
        ):
            return None
        spans[axis] = stride, stride * count
    return spans
