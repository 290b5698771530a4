"""The JSON documents that describe a plan and one of its tensors."""

from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from axiscope.api.experts import experts_of
from axiscope.api.figures import device_costs, kind_of, totals_of, training_of
from axiscope.api.models import model_of
from axiscope.api.request import pairs
from axiscope.documents import plans as documents
from axiscope.ir.cut import length
from axiscope.ir.dtensor import DTensor, Partial
from axiscope.ir.graph import Diagnostic, Node
from axiscope.ir.layers import family_of, layer_of
from axiscope.ir.types import Shape
from axiscope.prediction.cost import Prediction, unpriced_ops
from axiscope.prediction.repetition import find_repetition
from axiscope.prediction.sources import sources_of, trust_of
from axiscope.prediction.work import exchange_seconds
from axiscope.sharding.annotations import matching
from axiscope.sharding.groups import AxisGroup, axis_groups
from axiscope.sharding.legalize import Step
from axiscope.sharding.loads import weight_load
from axiscope.sharding.partition import Partition
from axiscope.sharding.reasons import REDUCTIONS, Reasons, lower_bound
from axiscope.sharding.redistribute import Exchange
from axiscope.sharding.scale_blocks import cut_scale_blocks
from axiscope.sharding.step_reasons import StepReasons, forward_axis
from axiscope.sharding.structure import TensorAxis
from axiscope.sharding.suggestions import Suggestion, suggest
from axiscope.sharding.volume import fullest, held_bytes
from axiscope.targets.assignment import insert_copies, selected
from axiscope.targets.registry import registered

if TYPE_CHECKING:
    from axiscope.api.planning import Plan

SHOWN_DEVICES = 64
SHOWN_RANGES = 64


class _Look(NamedTuple):
    placement: str
    split_on: list[list[str]]
    local_bytes: int
    local_shape: Shape
    is_uneven: bool


@lru_cache(maxsize=1 << 12)
def _look(tensor: DTensor) -> _Look:
    names, axes = tensor.mesh.names, range(tensor.type.rank)
    split_on = [[names[position] for position, shard in tensor.shards if shard.axis == axis] for axis in axes]
    return _Look(tensor.placement, split_on, *fullest(tensor), bool(held_bytes(tensor).min() < fullest(tensor)[0]))


def _partial(tensor: DTensor) -> str | None:
    """What the devices' terms are still to be combined into: a sum, product, maximum or minimum."""
    return next((REDUCTIONS[entry.combiner] for entry in tensor.layout if isinstance(entry, Partial)), None)


def _shards(tensor: DTensor) -> list[documents.Shard]:
    shown = zip(tensor.mesh.devices, tensor.mesh.coordinates(SHOWN_DEVICES), strict=False)
    held = [(device, coordinates, tensor.ranges(coordinates)) for device, coordinates in shown]
    return [
        {
            "device": device,
            "coordinates": list(coordinates),
            "ranges": [[list(pair) for pair in ranges[:SHOWN_RANGES]] for ranges in axes],
            "local_shape": list(map(length, axes)),
        }
        for device, coordinates, axes in held
    ]


def _part(step: Step, exchange: Exchange) -> documents.Part | None:
    name = "borders" if exchange.is_halo else step.part
    return {"name": name, "shape": list(exchange.before.type.shape)} if name else None


def _holdings(step: Step, exchange: Exchange) -> documents.Exchange:
    described: documents.Exchange = {
        "kind": kind_of(exchange),
        "op": (step.reader or step.node).name,
        "before": {"placement": exchange.before.placement, "shards": _shards(exchange.before)},
        "after": {"placement": exchange.after.placement, "shards": _shards(exchange.after)},
    }
    if part := _part(step, exchange):
        described["part"] = part
    return described


class Describer:
    """Each call gives a new document, which its caller may change."""

    def __init__(self, plan: "Plan") -> None:
        # Not the plan itself, which would then be part of a cycle and stay in memory until the collector runs.
        self._partitioner, self._rules, self._partition = plan.partitioner, plan.rules, plan.partition
        self._assignment, self._sharded, self._loader = plan.assignment, plan.sharded, plan.request.loader
        self._program, self._hardware, self._request = plan.program, plan.hardware, plan.request
        self._reasons = (StepReasons if plan.program.training else Reasons)(plan.partition)
        self._device_rules = pairs(plan.request.devices)
        self._prediction, self._expansion, self._parallel = plan.prediction, plan.expansion, plan.request.parallel

    @cached_property
    def _groups(self) -> list[AxisGroup]:
        return axis_groups((self._partition.forward or self._partition).structure, self._program.axis_names)

    @cached_property
    def _group_of(self) -> dict[TensorAxis, int]:
        return {axis: number for number, group in enumerate(self._groups) for axis in group.members}

    def _groups_of(self, node: Node) -> list[int | None]:
        """After the forward pass, an axis is in the group of the one that it runs with."""
        node = self._program.graph.caches.get(node, node)
        while node.origin and node.origin.like and node.origin.like.type.shape == node.type.shape:
            node = node.origin.like
        if node.origin:
            return [(own := forward_axis((node, axis))) and self._group_of.get(own) for axis in range(node.type.rank)]
        find = self._group_of.get
        return [find((node, axis)) for axis in range(len(node.type.shape))]

    @cached_property
    def _suggestions(self) -> list[Suggestion]:
        @cache
        def seconds(partition: Partition) -> float:
            if partition is self._partition:
                return self._prediction.seconds
            return Prediction(
                insert_copies(partition.program, self._assignment), self._program.stored, self._hardware
            ).seconds

        return suggest(self._partitioner, self._rules, self._partition, seconds)

    def plan(self) -> documents.Plan:
        graph, model, sharded = self._program.graph, self._program.model, self._sharded
        tensors = {node.name: self._tensor(node) for node in graph.nodes}
        moves = [self._exchange(*pair) for pair in sharded.communication]
        collectives = [move for move in moves if move["kind"] != "transfer"]
        prediction, per_node, meshes = self._prediction, self._hardware.devices_per_node, self._partitioner.meshes
        repetition, unpriced = find_repetition(prediction), unpriced_ops(graph)
        tokens = self._program.given_type(graph.with_role("input")[0]).size if model else None
        totals, expansion = totals_of(prediction, repetition.flops, tokens), self._expansion
        device_rules: list[documents.MatchedDeviceRule] = [
            {"pattern": pattern, "target": target, "matches": len(selected(graph, pattern, target))}
            for pattern, target in self._device_rules
        ]
        idle = (
            f"The `devices` rule `{rule['pattern']}` matches nothing." for rule in device_rules if not rule["matches"]
        )
        notes = [*self._program.diagnostics, *self._reasons.conflicts(), *repetition.diagnostics]
        notes += [*self._assignment.diagnostics, *cut_scale_blocks(self._partition.tensors)]
        notes += [Diagnostic("warning", "unpriced", lower_bound(unpriced))] if unpriced else []
        notes += (Diagnostic("note", "devices", message) for message in idle)
        described: documents.Plan = {
            "inputs": [node.name for node in graph.with_role("input")],
            "weights": [node.name for node in graph.with_role("weight")],
            "outputs": [node.name for node in graph.outputs],
            "order": list(tensors),
            "tensors": tensors,
            "groups": [self._group(group, tensors) for group in self._groups],
            "meshes": [
                {
                    "name": f"mesh[{number}]",
                    "axes": [{"name": name, "size": size} for name, size in zip(mesh.names, mesh.shape, strict=True)],
                    "devices": list(mesh.devices),
                }
                for number, mesh in enumerate(meshes)
            ],
            "dims": dict(self._program.dimensions),
            "source": self._program.source,
            "model": model_of(self._program, self._request, self._partitioner.meshes, self._rules),
            "workload": self._request.workload.model_dump(),
            "training": training_of(self._program, prediction),
            "parallel": {"degrees": self._parallel.model_dump(), "layers": list(expansion.layers)}
            if expansion and self._parallel
            else None,
            "nodes": len({device // per_node for device in sharded.devices}),
            "rules": [
                {
                    "pattern": pattern,
                    "placement": str(placement),
                    "matches": len(matching(graph, pattern)),
                    "from_parallel": number < len(self._partition.usual),
                }
                for number, (pattern, placement) in enumerate(self._rules)
            ],
            "device_rules": device_rules,
            "targets": list(registered()),
            "loads": [self._load(step) for step in sharded.steps if step.node.op == "weight" and not step.exchange],
            "collectives": collectives,
            "transfers": [move for move in moves if move["kind"] == "transfer"],
            "per_device": device_costs(prediction),
            "totals": totals,
            "sources": sources_of(prediction, totals, tokens),
            "trust": trust_of(prediction),
            "unpriced": unpriced,
            "hardware": self._hardware.model_dump(),
            "diagnostics": [
                {
                    "severity": note.severity,
                    "kind": note.kind,
                    "message": note.message,
                    "tensor": note.tensor,
                    "line": note.line,
                }
                for note in notes
            ],
            "suggestions": [
                {
                    "message": message,
                    "shard": [[name, str(placement)] for name, placement in rules],
                    "saved_bytes": saved,
                    "saved_seconds": sooner,
                }
                for message, rules, saved, sooner in self._suggestions
            ],
        }
        described.update({"experts": experts} if (experts := experts_of(self._partition)) else {})
        described.update({"entries": list(self._program.entries)} if self._program.entries[1:] else {})
        return described

    def _tensor(self, node: Node) -> documents.Tensor:
        placement, split_on, local_bytes, local_shape, is_uneven = _look(self._partition.tensors[node])
        described: documents.Tensor = {
            "shape": list(node.type.shape),
            "dtype": node.type.dtype,
            "placement": placement,
            "device": self._assignment.target(node),
            "device_rule": node in self._assignment.wishes,
            "region": self._assignment.regions[node],
            "mesh": self._partition.stages[node],
            "role": node.role,
            "phase": node.phase,
            "op": node.op,
            "operands": [operand.name for operand in node.operands],
            "inside": op.name if (op := self._program.graph.inside.get(node)) else None,
            "contraction": node.form is not None and node.form.is_contraction,
            "scope": list(node.scope),
            "layer": list(layer_of(node.scope)),
            "family": family_of(node.name),
            "line": node.span.line if node.span else None,
            "groups": self._groups_of(node),
            "split_on": list(map(list, split_on)),
            "local_shape": list(local_shape),
            "bytes": round(node.bytes * node.fill.mean) if node.fill else node.bytes,
            "local_bytes": local_bytes,
            "uneven": is_uneven,
            "annotated": node in self._partition.annotations,
        }
        if node.packing:
            described["dtype"], described["scale_block"] = node.packing.element, list(node.packing.block)
        if node.origin:
            kind, like, op, _ = node.origin
            described["origin"] = {
                "kind": kind,
                "of": like.name if like else None,
                "op": op.name if op else None,
                "replaces": node.replaces.name if node.replaces else None,
            }
        return described

    def _load(self, step: Step) -> documents.Load:
        calls, read, sent = weight_load(self._program, step, self._loader, self._sharded.devices[0])
        return {
            "tensor": step.node.name,
            "device": step.target,
            "calls": list(calls),
            "read_bytes": read,
            "sent_bytes": sent,
        }

    def _group(self, group: AxisGroup, tensors: dict[str, documents.Tensor]) -> documents.AxisGroup:
        split_on = dict.fromkeys(
            [name for node, axis in group.members for name in tensors[node.name]["split_on"][axis]]
        )
        return {"name": group.name, "size": group.size, "axes": len(group.members), "split_on": list(split_on)}

    def _exchange(self, step: Step, exchange: Exchange) -> documents.Move:
        assert step.reader is not None
        stages = self._partition.stages
        move: documents.Move = {
            "kind": kind_of(exchange),
            "tensor": step.node.name,
            "mesh_axes": [exchange.before.mesh.names[position] for position in exchange.mesh_axes],
            "phase": step.phase,
            "repeats": (repeats := self._sharded.repeats(step)),
            "sent_bytes": repeats * exchange.sent_bytes,
            "seconds": repeats * exchange_seconds(exchange, self._hardware, self._sharded.is_served),
            "why": self._reasons.collective(step, exchange),
            "before": exchange.before.placement,
            "after": exchange.after.placement,
            "partial": _partial(exchange.before),
            "mesh": stages[step.node if exchange.kind == "transfer" else step.reader],
            "op": step.reader.name,
            "on": "result" if step.reader is step.node else "operand",
        }
        if part := _part(step, exchange):
            move["part"] = part
        if move["kind"] == "transfer":
            move["from_mesh"], move["to_mesh"] = move["mesh"], stages[step.reader]
            move["from_device"], move["to_device"] = step.operands[0].target, step.target
        return move

    def explanation(self, node: Node) -> documents.Explanation:
        tensor = self._partition.tensors[node]
        return {
            "tensor": node.name,
            "shards": _shards(tensor),
            "exchanges": [_holdings(step, each) for step, each in self._sharded.communication if step.node is node],
            "axes": [self._axis((node, axis), tensor.mesh.names) for axis in range(node.type.rank)],
        }

    def _units(self, axis: TensorAxis) -> int:
        """A gradient is cut as the tensor that it belongs to."""
        node, number = axis
        while node.origin and node.origin.like and node.origin.like.type.shape == node.type.shape:
            node = node.origin.like
        return self._partitioner.grain.units(node, number)

    def _axis(self, axis: TensorAxis, mesh_names: Sequence[str]) -> documents.AxisExplanation:
        def hop(end: TensorAxis, op: str | None, edge: str) -> documents.Hop:
            return {"tensor": end[0].name, "axis": end[1], "op": op, "edge": edge}

        splitting = self._reasons.splitting(axis)
        route = []
        for position in splitting:
            edges = self._reasons.route(axis, position)
            route.append(hop(edges[0].source if edges else axis, None, "annotation"))
            route.extend(hop(edge.target, edge.label.op.name, edge.kind) for edge in edges)
        neighbours = self._partition.structure.axis_graph.edges(axis)
        distinct = dict.fromkeys((edge.target, edge.label.op, edge.kind) for edge in neighbours)
        return {
            "axis": axis[1],
            "size": axis[0].type.shape[axis[1]],
            "units": self._units(axis),
            "group": self._groups_of(axis[0])[axis[1]],
            "split_on": [mesh_names[position] for position in splitting],
            "why": self._reasons.axis(axis),
            "route": route,
            "edges": [
                {"tensor": node.name, "axis": at, "op": op.name, "kind": kind} for (node, at), op, kind in distinct
            ],
            "stops": [{"op": edge.label.op.name, "reason": reason} for edge, reason in self._reasons.stops(axis)],
        }
