"""The JSON documents of the REST API. They validate bodies and make up the OpenAPI description."""

from typing import Annotated, Any, Literal

from apiflask.fields import UploadFile
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, RootModel, model_validator
from werkzeug.datastructures import FileStorage

from axiscope import AxiscopeError
from axiscope.request import Request, parse_request

Json = dict[str, Any]


def _accept_request(document: Any) -> Any:
    """Validate a request from the network, but hand on the document as it came, so that its key order holds."""
    program = document.get("program") if isinstance(document, dict) else None
    if isinstance(program, dict) and program.get("path") is not None:
        raise AxiscopeError(
            "program.path is refused over HTTP, because it names a file on the server. "
            "Send the file to /api/v1/uploads and use program.upload."
        )
    parse_request(document)
    return document


def _accept_kind(kind: Any) -> Any:
    if kind in ("tune", "search"):
        raise AxiscopeError(f'Jobs of kind "{kind}" are not implemented. The only kind is "run".')
    return kind


RequestDocument = Annotated[Json, PlainValidator(_accept_request, json_schema_input_type=Request)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class PlanBody(RootModel[RequestDocument]):
    """A request: what to explore."""


class ExplainBody(Body):
    request: RequestDocument
    tensor: str = Field(description="The name of a tensor in the request's plan")


class JobBody(Body):
    kind: Annotated[Literal["run"], BeforeValidator(_accept_kind)]
    request: RequestDocument
    inputs: str | None = Field(default=None, description="Id of an uploaded .npz; inputs that it lacks are generated")


class LinkBody(Body):
    request: RequestDocument
    view: Json = Field(default_factory=dict, description="The page's own state, stored as given")


class UploadBody(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    file: UploadFile

    @model_validator(mode="before")
    @classmethod
    def _has_file(cls, form: Json) -> Json:
        if not isinstance(form.get("file"), FileStorage):
            raise AxiscopeError("Send a named file in the multipart field `file`, as `curl -F file=@model.onnx` does.")
        return form


class Plan(BaseModel):
    """Where every tensor lies, and what it costs to keep them there."""

    model_config = ConfigDict(extra="allow")

    inputs: list[str]
    weights: list[str]
    outputs: list[str]
    tensors: dict[str, Json] = Field(description="By name: shape, dtype, placement, device and more")
    collectives: list[Json] = Field(description="In program order: kind, tensor, mesh_axes, sent_bytes, why and more")
    transfers: list[Json] = Field(description="Copies between meshes")
    totals: dict[str, float]
    diagnostics: list[Json]


class Explanation(BaseModel):
    """Which device holds which part of one tensor, and why."""

    model_config = ConfigDict(extra="allow")

    tensor: str
    shards: list[Json]
    axes: list[Json]


class Snapshot(BaseModel):
    name: str
    script: str


class Passes(BaseModel):
    passes: list[Snapshot]


class Job(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    kind: Literal["run"]
    state: Literal["queued", "running", "done", "failed", "cancelled"] = "queued"
    progress: float = Field(default=0, description="From 0 to 1")
    stage: str = "Waiting for the worker"
    result: Json | None = Field(default=None, description="Once done: matches, max_error, outputs and more")
    error: str | None = Field(default=None, description="Why the job failed")


class Upload(BaseModel):
    id: str = Field(description="The file's SHA-256, in hex")
    name: str
    bytes: int


class Link(BaseModel):
    id: str
    url: str


class StoredLink(BaseModel):
    request: Json
    view: Json


class Example(BaseModel):
    name: str
    title: str
    lesson: str
    request: Json


class Examples(BaseModel):
    examples: list[Example]


class Device(BaseModel):
    target: str
    name: str
    architecture: str
    cores: int = Field(description="The logical cores that this process may use")
    memory_bytes: int


class Devices(BaseModel):
    devices: list[Device]


class Health(BaseModel):
    status: Literal["ok"]
    version: str
