"""The JSON documents of the REST API. They validate bodies and make up the OpenAPI description."""

from typing import Annotated, Any, Literal, Self

from apiflask.fields import UploadFile
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    GetPydanticSchema,
    PlainValidator,
    RootModel,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)
from werkzeug.datastructures import FileStorage

from axiscope import AxiscopeError
from axiscope.api.request import Request, parse_hardware, parse_request
from axiscope.documents import calibrations, plans, runs, searches
from axiscope.documents.hardware import Hardware
from axiscope.documents.launches import LaunchCheck, LaunchReading
from axiscope.documents.layouts import LayoutsReport
from axiscope.documents.parts import Json as Json
from axiscope.documents.serving import Serving
from axiscope.documents.workloads import DEFAULT_STEPS, DEFAULT_TOKENS, MAX_STEPS
from axiscope.ir.mesh import MAX_DEVICES
from axiscope.targets.space import Trace as Steps
from axiscope.targets.space import read_trace
from axiscope.tuning import DEFAULT_TRIALS, MAX_TRIALS

JobKind = Literal["run", "time", "tune", "search", "layouts", "calibrate"]

FIELDS_OF_KIND: dict[JobKind, set[str]] = {
    "run": {"inputs", "prompt", "steps"},
    "time": {"kernel", "schedule"},
    "tune": {"trials"},
    "search": {"memory_limit", "devices", "time_limit"},
    "layouts": {"devices", "first_token_seconds", "token_seconds", "framework"},
    "calibrate": {"tables", "hardware", "base", "target"},
}


def _accept_request(document: Any) -> Any:
    """Validate a request from the network, but hand on the document as it came, so that its key order holds."""
    program = document.get("program") if isinstance(document, dict) else None
    if isinstance(program, dict) and program.get("path") is not None:
        raise AxiscopeError(
            "program.path is refused over HTTP, because it names a file on the server. "
            "Send the file to /api/v1/uploads and use program.upload."
        )
    if isinstance(program, dict) and program.get("shards") is not None:
        raise AxiscopeError(
            "program.shards is refused over HTTP, because it names a folder on the server. "
            "Leave it out, and each worker reads its slices from the checkpoint."
        )
    parse_request(document)
    return document


def _accept_profile(hardware: Any) -> Any:
    parse_hardware(hardware)
    return hardware


Profile = Annotated[str | Json, PlainValidator(_accept_profile, json_schema_input_type=str | Hardware)]
RequestDocument = Annotated[Json, PlainValidator(_accept_request, json_schema_input_type=Request)]
Schedule = Annotated[Steps, PlainValidator(read_trace, json_schema_input_type=str | list[list[str | int]])]


# Not validated, since a job that an earlier release stored lacks the newer fields.
_Report = (
    runs.RunReport
    | runs.Timings
    | searches.TuningReport
    | searches.SearchReport
    | LayoutsReport
    | calibrations.CalibrationReport
)
JobResult = Annotated[
    Any, GetPydanticSchema(get_pydantic_json_schema=lambda _, handler: handler(TypeAdapter(_Report).core_schema))
]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class PlanBody(RootModel[RequestDocument]):
    """A request: what to explore."""


class ExplainBody(Body):
    request: RequestDocument
    tensor: str = Field(description="The name of a tensor in the request's plan")


class JobBody(Body):
    kind: JobKind
    request: RequestDocument | None = Field(
        default=None, validate_default=True, description="Every kind but `calibrate` needs it"
    )
    inputs: str | None = Field(default=None, description="Id of an uploaded .npz; inputs that it lacks are generated")
    prompt: str | None = Field(default=None, description="Text for a language model that has a tokenizer")
    steps: int | None = Field(
        default=None,
        strict=True,
        ge=1,
        le=MAX_STEPS,
        description=f"The steps of `train` (by default {DEFAULT_STEPS}), or the tokens of `decode` ({DEFAULT_TOKENS})",
    )
    kernel: str | None = Field(default=None, description="For kind `time`: the name of one of the request's kernels")
    schedule: Schedule | None = Field(default=None, description="For kind `time`: a trace of your own, as text or JSON")
    trials: int | None = Field(
        default=None, strict=True, ge=1, le=MAX_TRIALS, description=f"For kind `tune`: {DEFAULT_TRIALS} by default"
    )
    memory_limit: float | None = Field(
        default=None, strict=True, ge=1, le=1e30, description="For kind `search`: bytes a device, or the hardware's"
    )
    devices: int | None = Field(
        default=None,
        strict=True,
        ge=1,
        le=MAX_DEVICES,
        description="For `search`: try the meshes of so many. `layouts` needs it",
    )
    time_limit: float | None = Field(
        default=None, strict=True, gt=0, le=1e9, description="For kind `search`: seconds to spend"
    )
    first_token_seconds: float | None = Field(
        default=None, strict=True, gt=0, le=1e9, description="For kind `layouts`: the longest wait for the first token"
    )
    token_seconds: float | None = Field(
        default=None, strict=True, gt=0, le=1e9, description="For kind `layouts`: the longest time for each token"
    )
    framework: str | None = Field(default=None, description="For kind `layouts`: try only what this framework runs")
    tables: dict[str, str] | None = Field(
        default=None, description="For kind `calibrate`: CSV text by name. Without it, the server's machine is measured"
    )
    hardware: str | None = Field(default=None, description="For kind `calibrate`: fit only the rows of this hardware")
    base: Profile | None = Field(
        default=None, description="For kind `calibrate`: gives the figures that are not fitted"
    )
    target: str | None = Field(default=None, description="For kind `calibrate`: measure `llvm` or `cuda`")

    @field_validator("request")
    @classmethod
    def _is_needed(cls, request: Json | None, others: ValidationInfo) -> Json | None:
        if (others.data.get("kind") == "calibrate") == (request is not None):
            raise ValueError('A job of kind "calibrate" takes no `request`, and every other kind needs one')
        return request

    @model_validator(mode="after")
    def _fits_kind(self) -> Self:
        if (self.kind == "time") != (self.kernel is not None):
            raise AxiscopeError('A job of kind "time" needs `kernel`, and no other kind takes it.')
        if self.kind == "layouts" and self.devices is None:
            raise AxiscopeError('A job of kind "layouts" needs `devices`.')
        for name, value in self:
            kinds = [kind for kind, names in FIELDS_OF_KIND.items() if name in names]
            if value is not None and kinds and self.kind not in kinds:
                takers = " or ".join(f'"{kind}"' for kind in kinds)
                raise AxiscopeError(f"Only a job of kind {takers} takes `{name}`.")
        return self


class CompareBody(Body):
    before: RequestDocument
    after: RequestDocument


class DrawingBody(Body):
    request: RequestDocument
    tensor: str | None = Field(default=None, description="The tensor to mark, or whose shards to draw")
    open: list[list[str]] | None = Field(default=None, description="For the graph: the scopes to open, as paths")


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


class PlanReply(RootModel[plans.Plan]):
    pass


class RemediesReply(RootModel[plans.Remedies]):
    pass


class ServingReply(RootModel[Serving]):
    pass


class ExplanationReply(RootModel[plans.Explanation]):
    pass


class ComparisonReply(RootModel[plans.Comparison]):
    pass


class Passes(BaseModel):
    passes: list[plans.Snapshot]


class Kernels(BaseModel):
    kernels: list[runs.Kernel]


class Figure(BaseModel):
    """A Plotly figure. `layout.meta` has its title and summary as plain text."""

    data: list[Json]
    layout: Json


class Trace(BaseModel):
    """A run in Chrome's trace event format, which Perfetto opens."""

    model_config = ConfigDict(extra="allow")

    traceEvents: list[Json]


class Job(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    kind: JobKind
    state: Literal["queued", "running", "done", "failed", "cancelled"] = "queued"
    progress: float = Field(default=0, description="From 0 to 1")
    stage: str = "Waiting for the worker"
    result: JobResult | None = Field(default=None, description="A run's report, `timings`, or a report so far")
    error: str | None = Field(default=None, description="Why the job failed")


class LaunchBody(Body):
    command: str = Field(description="A command line, a job script or a recipe, as it was pasted")
    request: RequestDocument | None = Field(
        default=None, description="Gives the program, and whatever else the command leaves open"
    )
    framework: str | None = Field(default=None, description="If given, another framework's command is refused")
    devices: int | None = Field(default=None, strict=True, description="For a training job that does not count them")


class LaunchReadingReply(RootModel[LaunchReading]):
    pass


class LaunchCheckReply(RootModel[LaunchCheck]):
    pass


class ExportPreview(BaseModel):
    filename: str
    text: str | None = Field(description="The file, or null where it is not text")
    notes: list[str] = Field(description="What the format reorders or cannot say")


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


class Examples(BaseModel):
    examples: list[plans.Example]


class DevicesReply(RootModel[runs.Devices]):
    pass


class Health(BaseModel):
    status: Literal["ok"]
    version: str
