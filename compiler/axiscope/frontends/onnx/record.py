"""What an exported model keeps in its metadata, since sharding specs cannot say it: the plan's own question.

Planning from that gives the very same plan, with the mesh's names and with the steps inside ONNX's ops.
It counts only while the specs are as they were exported, so that whoever edits them is heard.
"""

import hashlib
from collections.abc import Mapping
from typing import Annotated

from onnx import ModelProto
from pydantic import BaseModel, Field, ValidationError

from axiscope.errors import AxiscopeError
from axiscope.frontends.onnx.sharding import Sharding
from axiscope.ir.graph import Annotation, Diagnostic, Graph, Node
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.placement import Placement
from axiscope.ops.registry import expect

CONFIGURATION = "axiscope"
RECORD_KEY = "axiscope.plan"


class Record(BaseModel):
    digest: str
    dims: dict[str, Annotated[int, Field(ge=1, le=2**40)]]
    meshes: Annotated[list[tuple[dict[str, int], list[int]]], Field(min_length=1)]  # axes and device ids
    annotations: list[tuple[str, str, int]]  # a tensor's name, its placement and the number of its mesh

    def device_meshes(self) -> tuple[DeviceMesh, ...]:
        return tuple(DeviceMesh.create(tuple(axes.values()), tuple(axes), tuple(ids)) for axes, ids in self.meshes)

    def sharding(self, graph: Graph, tensors: Mapping[str, Node]) -> Sharding:
        """`tensors` are by their names in the file. A step inside an ONNX op has only its name in the graph."""
        annotations, diagnostics = {}, []
        for name, placement, mesh in self.annotations:
            if node := tensors.get(name) or graph.by_name.get(name):
                annotations[node] = Annotation(Placement.parse(placement), mesh)
            else:
                message = f"The file's annotation of `{name}` is left out: at these sizes there is no such tensor."
                diagnostics.append(Diagnostic("warning", "annotations", message))
        return Sharding(self.device_meshes(), annotations, diagnostics)


def digest_of(model: ModelProto) -> str:
    digest = hashlib.sha256()
    for message in (*model.configuration[:1], *model.graph.input):
        digest.update(message.SerializeToString())
    for node in model.graph.node:
        digest.update(repr([*node.input, *node.output]).encode())
        for configuration in node.device_configurations:
            digest.update(configuration.SerializeToString())
    return digest.hexdigest()


def find_record(model: ModelProto) -> Record | None:
    """None also for one that is damaged or out of date. The specs are then read like anybody's."""
    for entry in model.metadata_props:
        if entry.key == RECORD_KEY:
            try:
                record = Record.model_validate_json(entry.value)
                record.device_meshes()
                expect(record.digest == digest_of(model), "the model has changed")
            except (ValidationError, AxiscopeError):
                return None
            return record
    return None
