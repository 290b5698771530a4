"""The ONNX model that a plan was read from, with IR 11's multi-device annotations.

Each node gets a spec for each of its tensors. A result, an input and a weight are given as the plan places them,
and any other operand as the node reads it. So wherever two specs of one tensor differ, there is an exchange.
"""

import json
import math
from collections.abc import Iterator
from typing import Any

from onnx import DeviceConfigurationProto, ModelProto, NodeProto, ShardingSpecProto, TensorProto

from axiscope.errors import AxiscopeError
from axiscope.export.onnx_specs import spec_of
from axiscope.export.subject import Export, Subject
from axiscope.export.text import listed, printable
from axiscope.export.ways import operands_read, unsaid
from axiscope.frontends.onnx.bodies import names_read, subgraphs_of
from axiscope.frontends.onnx.reader import OnnxProgram
from axiscope.frontends.onnx.record import CONFIGURATION, RECORD_KEY, Record, digest_of
from axiscope.frontends.onnx.storage import type_of
from axiscope.ir.dtensor import DTensor
from axiscope.ir.graph import Node
from axiscope.sharding.legalize import physical

IR_VERSION = 11
MAX_EMBEDDED_BYTES = 256 << 20
MAX_LISTED_DEVICES = 1 << 25
_NOTES_KEY = "axiscope.notes"
_DATA_FIELDS = ("raw_data", "float_data", "int32_data", "string_data", "int64_data", "double_data", "uint64_data")


def write_onnx(subject: Subject, preview: bool) -> Export:
    program = subject.program
    if not isinstance(program, OnnxProgram):
        raise AxiscopeError(
            "The `onnx` export annotates the ONNX file that a plan was read from, and this program is not from one. "
            "Export `tvmscript`, or open an ONNX file of the model."
        )
    devices = max(mesh.size for mesh in subject.meshes)
    if devices * sum(len(node.input) + len(node.output) for node in program.file.model.graph.node) > MAX_LISTED_DEVICES:
        raise AxiscopeError(
            f"ONNX lists each tensor's devices, and this plan passes the limit of {MAX_LISTED_DEVICES:,}."
        )
    model = ModelProto()
    model.CopyFrom(program.file.model)
    notes = [subject.layout_note, *subject.general_notes, *_Annotator(subject, program).annotate(model)]
    external = [tensor for tensor in _tensors_in(model) if tensor.data_location == TensorProto.EXTERNAL]
    weights = sum(type_of(tensor).bytes for tensor in external)
    if weights > MAX_EMBEDDED_BYTES:
        files = {entry.value for tensor in external for entry in tensor.external_data if entry.key == "location"}
        notes.append(
            f"The weights stay outside the file. Put it beside the original's {listed(sorted(map(str, files)))}."
        )
    if preview:
        return Export("plan.onnx", "application/octet-stream", b"", tuple(notes))
    _set_metadata(model, {RECORD_KEY: _record(subject, program, model), _NOTES_KEY: "\n".join(map(printable, notes))})
    _fill(model, program, external if weights <= MAX_EMBEDDED_BYTES else [])
    try:
        content = model.SerializeToString()
    except Exception:  # each version of protobuf has its own
        raise AxiscopeError(
            "With its annotations, the model passes ONNX's limit of 2 GiB. Give it external data."
        ) from None
    return Export("plan.onnx", "application/octet-stream", content, tuple(notes))


def _record(subject: Subject, program: OnnxProgram, model: ModelProto) -> str:
    in_file = {node: name for name, node in program.by_file_name.items()}
    record = Record(
        digest=digest_of(model),
        dims=dict(program.dimensions),
        meshes=[(dict(zip(mesh.names, mesh.shape, strict=True)), list(mesh.devices)) for mesh in subject.meshes],
        annotations=[
            (in_file.get(node, node.name), str(annotation.placement), annotation.mesh)
            for node, annotation in subject.partition.annotations.items()
        ],
    )
    return json.dumps(record.model_dump())


def _set_metadata(model: ModelProto, entries: dict[str, str]) -> None:
    _remove(model.metadata_props, "key", *entries)
    for key, value in entries.items():
        model.metadata_props.add(key=key, value=value)


def _remove(messages: Any, field: str, *values: str) -> None:
    """What an earlier export left."""
    for position in reversed(range(len(messages))):
        if getattr(messages[position], field) in values:
            del messages[position]


def _tensors_in(model: ModelProto) -> Iterator[TensorProto]:
    yield from model.graph.initializer
    nodes = [node for owner in (model.graph, *model.functions) for node in owner.node]
    for node in nodes:  # which grows
        for attribute in node.attribute:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
        for graph in subgraphs_of(node):
            yield from graph.initializer
            nodes += graph.node


def _fill(model: ModelProto, program: OnnxProgram, external: list[TensorProto]) -> None:
    """Bring in the data that reading left in the model's file, and that of the `external` tensors."""
    for tensor, original in zip(model.graph.initializer, program.file.model.graph.initializer, strict=True):
        is_inside = tensor.data_location != TensorProto.EXTERNAL
        if is_inside and math.prod(tensor.dims) and not any(getattr(tensor, field) for field in _DATA_FIELDS):
            tensor.raw_data = program.file.reader(original)().tobytes()
    for tensor in external:
        tensor.raw_data = program.data.reader(tensor)().tobytes()
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


class _Annotator:
    def __init__(self, subject: Subject, program: OnnxProgram) -> None:
        self._subject, self._by_name, self._partition = subject, program.by_file_name, subject.partition
        self._reads = operands_read(subject.partition.program)
        self._specs: dict[DTensor, tuple[ShardingSpecProto, set[str]]] = {}
        self._remarks: dict[str, list[str]] = {}

    def annotate(self, model: ModelProto) -> list[str]:
        """Put the plan's configuration first in the model, and give notes on it."""
        meshes = self._subject.meshes
        model.ir_version = max(model.ir_version, IR_VERSION)
        _remove(model.configuration, "name", CONFIGURATION)
        count = 1 + max(max(mesh.devices) for mesh in meshes)
        model.configuration.insert(0, DeviceConfigurationProto(name=CONFIGURATION, num_devices=count))
        for node in model.graph.node:
            _remove(node.device_configurations, "configuration_id", CONFIGURATION)
            self._annotate_node(node)
        notes = [remark.format(listed(names)) for remark, names in self._remarks.items()]
        notes += unsaid(self._partition, "a back end")
        if model.functions or any(any(subgraphs_of(node)) for node in model.graph.node):
            notes.append("Calls of functions and nodes with subgraphs have specs. The nodes inside them have none.")
        return notes

    def _annotate_node(self, node: NodeProto) -> None:
        made = {name: self._by_name[name] for name in node.output if name in self._by_name}
        if not made:
            return  # it is dead, or shape arithmetic that was folded away
        given = {name: self._by_name[name] for name in names_read(node) if name in self._by_name}
        read = self._as_read(list(made.values()), set(given.values()))
        own = {self._subject.program.stored_as.get(tensor): tensor for tensor in read}
        given = {name: own.get(tensor, tensor) for name, tensor in given.items()}
        configuration = node.device_configurations.add(configuration_id=CONFIGURATION)
        if len(self._subject.meshes) > 1:
            configuration.pipeline_stage = max(self._partition.stages[tensor] for tensor in made.values())
        for name, tensor in ({name: given[name] for name in node.input if name in given} | made).items():
            is_placed = name in made or tensor.role in ("input", "weight") or tensor not in read
            layout = physical(self._partition.tensors[tensor]) if is_placed else read[tensor]
            if layout not in self._specs:
                self._specs[layout] = spec_of(layout)
            spec, remarks = self._specs[layout]
            configuration.sharding_spec.append(spec)
            configuration.sharding_spec[-1].tensor_name = name
            for remark in sorted(remarks):
                self._remarks.setdefault(remark, []).append(name)

    def _as_read(self, results: list[Node], given: set[Node]) -> dict[Node, DTensor]:
        """What the ops that one ONNX node became need of the tensors that it is given."""
        read: dict[Node, DTensor] = {}
        seen, inside = set(given), self._subject.program.graph.inside
        while results:
            op = results.pop()  # an inner tensor's operands are read by the op that it is a part of
            if op not in seen and (reads := self._reads.get(inside.get(op, op))) is not None:
                seen.add(op)
                # A spec's shards cannot overlap, so a tensor that is read with a halo keeps its own spec.
                plain = (each for each in reads.values() if not each.held.tensor.has_halo)
                read |= {held.node: _sliced(held.tensor, needed) for held, needed in plain}
                results += op.as_written.operands
        return read


def _sliced(held: DTensor, needed: DTensor) -> DTensor:
    """A full copy counts as split where each device reads its own share of it. An op may also read just a part."""
    shares = {position: shard for position, shard in needed.shards if shard.cut.is_partition}
    return held._replace(layout=tuple(entry or shares.get(position) for position, entry in enumerate(held.layout)))
