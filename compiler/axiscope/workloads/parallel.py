"""Expands a language model's degrees of parallelism to ordinary meshes and rules."""

import math
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from axiscope.documents.hardware import Hardware
from axiscope.documents.parallel import Parallel
from axiscope.errors import AxiscopeError
from axiscope.frontends.huggingface import Model
from axiscope.frontends.huggingface.architecture import Architecture
from axiscope.frontends.huggingface.cache import CACHE
from axiscope.frontends.huggingface.modules import HEAD, modules_of
from axiscope.frontends.huggingface.presets import batch_rules, joined, scheme_rules
from axiscope.ir.cut import ceil_divide
from axiscope.ir.graph import Diagnostic, Program
from axiscope.ir.layers import family_of, layer_of
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.placement import Placement
from axiscope.passes.attention import recognise_attention
from axiscope.passes.fusion import result_of
from axiscope.prediction.cost import Prediction
from axiscope.sharding.annotations import Rules
from axiscope.sharding.partition import Partitioner
from axiscope.workloads.experts import INSIDE, mesh_axes, on_axes, set_imbalance
from axiscope.workloads.stages import ENTRY, balanced, in_stages

STRIPES = 64  # for each device under `cp`. Its share of causal attention is then within 2% of the mean
SPLIT_CACHE = {f"*_{CACHE}": "S[1]", "*.scores": "S[3]"}
MOST_TO_RUN = 16  # devices in a stage of a shrunken model


class Expansion(NamedTuple):
    program: Program
    meshes: tuple[DeviceMesh, ...]
    rules: Rules
    layers: list[int]  # how many each stage has, or each chunk where stages are interleaved


def expand(program: Program, parallel: Parallel, hardware: Hardware) -> Expansion:
    model = program.model
    if not isinstance(model, Model):
        raise AxiscopeError(
            "`parallel` is for a language model's config or checkpoint. Split this program with `mesh` and `shard`."
        )
    architecture = model.architecture
    if parallel.ep > 1 and not architecture.experts:
        raise AxiscopeError("`ep` splits experts, and this model has none.")
    if parallel.all_chunks > architecture.layers:
        chunks = f" with {parallel.all_chunks // parallel.pp:,} `chunks` each" * (parallel.all_chunks > parallel.pp)
        raise AxiscopeError(
            f"`pp` is {parallel.pp:,}{chunks}, and the model has only {architecture.layers} layers to share out."
        )
    axes = mesh_axes(parallel)
    shape, names = tuple(axis.size for axis in axes) or (1,), tuple(axis.name for axis in axes) or ("device",)
    size = math.prod(shape)
    meshes = tuple(DeviceMesh.create(shape, names, range(at, at + size)) for at in range(0, parallel.devices, size))
    if program.decodes:
        columns = [_decoding_column(axis.degree, architecture) for axis in axes]
    else:
        columns = [_column(axis.degree, parallel, architecture, program.dimensions["seq"]) for axis in axes]
    columns = on_axes(columns, axes, program, architecture)
    set_imbalance(program, parallel.imbalance)
    program = replace(program, diagnostics=(*program.diagnostics, *_warnings(parallel, program, hardware)))
    if parallel.pp == 1:
        return Expansion(program, meshes, _parsed(columns), [architecture.layers])
    counts = balanced(*_times(model, meshes[0], _parsed(columns), hardware), parallel.all_chunks)
    table = f"*.{modules_of(architecture).embedding}"
    for column in columns:  # a split does not cross from one mesh to another, so each stage is told again
        column[f"*.{ENTRY}"] = column.get("*.residual", column.get("input_ids", "R"))
        column |= {HEAD: column[f"{table}.weight"]} if f"{table}.weight" in column else {}
    return Expansion(in_stages(program, counts, meshes), meshes, _parsed(columns), counts)


def zero_rules(program: Program, parallel: Parallel) -> Rules:
    """ZeRO splits each gradient over the devices that hold copies of its weight, and the optimizer's state follows."""
    axes = mesh_axes(parallel)
    sharers = [axis for axis in axes if axis.degree in ("dp", "cp")]
    endings = (".grad", ".grad_stage", ".grad_sum")[: parallel.zero + 1] if parallel.zero and sharers else ()
    shapes = {
        family_of(node.name): node.type.shape
        for node in program.graph.nodes
        if node.origin and node.name.endswith(endings) and node.origin.like and node.origin.like.op == "weight"
    }
    rules = []
    for pattern, shape in shapes.items():
        first = int(INSIDE in pattern)  # the experts' own axis is left to `ep`
        own = [axis for axis in axes if not (first and axis.splits_experts)]
        # Stripes fit inside whatever blocks the other mesh axes cut.
        along, entries = shape.index(max(shape[first:]), first), dict.fromkeys(axes, "?")
        parts = math.prod(axis.size for axis in own if axis not in sharers)
        for axis in filter(own.__contains__, sharers):
            stripes = f"/{ceil_divide(shape[along], parts * axis.size)}" * (parts > 1)
            entries[axis], parts = f"S[{along}]{stripes}", parts * axis.size
        rules.append((pattern, Placement.parse(",".join(entries.values()))))
    return rules


def runnable(parallel: Parallel) -> Parallel:
    """Degrees that one machine can run. They have the same stages and mesh axes, so every rule still applies."""
    if parallel.devices <= MOST_TO_RUN * parallel.pp:
        return parallel
    axes = mesh_axes(parallel)
    degrees = {axis.degree: 2 ** sum(other.degree == axis.degree for other in axes) for axis in axes}
    return parallel.model_copy(update=degrees | {"ep": 2 ** sum(axis.splits_experts for axis in axes)})


def _parsed(columns: list[dict[str, str]]) -> Rules:
    return [(pattern, Placement.parse(text)) for pattern, text in joined(columns)]


def _column(axis: str, parallel: Parallel, architecture: Architecture, seq: int) -> dict[str, str]:
    """The rules for one mesh axis."""
    if axis == "dp":
        return batch_rules(architecture)
    if axis != "cp":
        scheme = "fully_sharded" if axis == "fsdp" else "sequence" if parallel.sequence else "tensor"
        return scheme_rules(architecture, scheme)
    # Stripes fit inside the blocks that `tp` cuts, so that the two mesh axes can share a tensor axis.
    if parallel.context == "gather":
        width = max(seq // (parallel.cp * max(STRIPES, parallel.tp)), 1)
        tokens, scores = f"S[1]/{width}", f"S[2]/{width}"
    else:
        shares = parallel.cp * parallel.tp
        tokens = f"S[1]/{max(seq // shares, 1)}" if parallel.sequence and parallel.tp > 1 else "S[1]"
        scores = f"S[1]/{ceil_divide(architecture.heads, shares)}" if parallel.tp > 1 else "S[1]"
    return dict.fromkeys(batch_rules(architecture), tokens) | {"*.scores": scores}


def _decoding_column(axis: str, architecture: Architecture) -> dict[str, str]:
    """A step has one token of each sequence, so the only tokens to split are the cache's."""
    if axis == "cp":
        return SPLIT_CACHE
    return _column(axis, Parallel.model_validate({}), architecture, 1)


def _times(model: Model, mesh: DeviceMesh, rules: Rules, hardware: Hardware) -> tuple[list[float], float, float]:
    """Of each layer, of what comes before the layers, and of what comes after. Equal layers are priced once."""
    sample, kinds = model.sample()
    sample = recognise_attention(sample)
    sharded = Partitioner(sample, [mesh]).partition(rules).program
    seconds: dict[tuple[str, ...], float] = defaultdict(float)
    before = after = 0.0
    prediction = Prediction(sharded, sample.stored, hardware)
    for event in prediction.timeline.events:
        if (result := result_of(event.item)) in prediction.fused.from_weights:
            continue  # gathers go on beside the layer before
        if layer := layer_of(result.node.scope):
            seconds[layer] += event.seconds
        elif seconds:
            after += event.seconds
        else:
            before += event.seconds
    layers = list(seconds.values())
    return [layers[kind] for kind in kinds], before, after


def _warnings(parallel: Parallel, program: Program, hardware: Hardware) -> list[Diagnostic]:
    batch, sharers, node = program.dimensions["batch"], parallel.dp * parallel.fsdp, hardware.devices_per_node
    messages = []
    if batch < sharers:
        messages.append(
            f"A batch of {batch:,} is too small to split {sharers:,} ways: set `batch` to {sharers:,} or more."
        )
    if parallel.tp > 1 and parallel.devices > node and node % parallel.tp:
        messages.append(
            f"Groups of `tp` = {parallel.tp:,} cross nodes of {node} devices, so every layer waits for the network."
        )
    return [Diagnostic("warning", "parallel", message) for message in messages]
