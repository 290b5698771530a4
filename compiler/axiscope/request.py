"""The request: the one document that says what to explore."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictInt, ValidationError, model_validator

from axiscope.errors import AxiscopeError, did_you_mean
from axiscope.sharding.hardware import PROFILES, Hardware

MAX_RULES = 10_000
Size = Annotated[StrictInt, Field(ge=1, le=2**40)]
Pairs = dict[str, str] | list[tuple[str, str]]

_SHAPES = {
    "mesh": 'maps axis names to numbers of devices, as in {"dp": 2, "tp": 4}',
    "shard": 'maps names or globs to placements, as in {"*.weight": "S[1]"}',
    "dims": 'maps names to positive whole numbers, as in {"batch": 8}',
}


class _Document(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, document: Any) -> Any:
        for name in document if isinstance(document, Mapping) else ():
            if name not in cls.model_fields:
                offer = did_you_mean(str(name), cls.model_fields) or f" The fields are {', '.join(cls.model_fields)}."
                raise ValueError(f"There is no field `{name}`.{offer}")
        return document


class ProgramSource(_Document):
    """Exactly one of `source`, `example`, `upload`, `hub` and `path`."""

    source: str | None = Field(None, description="A script.")
    example: str | None = Field(None, description="The name of an example.")
    upload: str | None = Field(None, description="The id of an uploaded script or ONNX file.")
    hub: str | None = Field(None, description="A Hugging Face repository with an ONNX file.")
    file: str | None = Field(None, description="With `hub`: the file. By default onnx/model.onnx or model.onnx.")
    revision: str | None = Field(None, description="With `hub`: a branch, tag or commit.")
    path: str | None = Field(None, description="A script or ONNX file. Refused over HTTP.")
    config: dict[str, Any] | None = Field(None, description="Not supported yet.")

    @model_validator(mode="after")
    def _one_kind(self) -> "ProgramSource":
        kinds = (self.source, self.example, self.upload, self.hub, self.path, self.config)
        if sum(kind is not None for kind in kinds) != 1:
            raise ValueError("`program` needs exactly one of source, example, upload, hub and path.")
        if self.hub is None and (self.file or self.revision):
            raise ValueError("`file` and `revision` go with `hub`.")
        return self


class Request(_Document):
    program: ProgramSource
    dims: dict[str, Size] = Field(default_factory=dict, description="Sizes of symbolic dimensions.")
    mesh: dict[str, Size] | list[tuple[str, Size]] | None = Field(None, description="Mesh axes, outermost first.")
    shard: Pairs | None = Field(None, description="Tensor name or glob, to placement. The last match wins.")
    hardware: str | Hardware = Field("h100", description=f"One of {', '.join(PROFILES)}, or figures.")
    engine: Literal["local", "mpi"] = Field("local", description="Only `local` is supported yet.")
    dtype: str | None = Field(None, description="Not supported yet.")
    devices: Pairs | None = Field(None, description="Only the target `llvm` is supported yet.")
    strategies: dict[str, dict[str, str]] | None = Field(None, description="Not supported yet.")

    @property
    def profile(self) -> Hardware:
        return PROFILES[self.hardware] if isinstance(self.hardware, str) else self.hardware


def pairs(rules: Mapping[str, Any] | list[tuple[str, Any]] | None) -> list[tuple[str, Any]]:
    return list(rules.items() if isinstance(rules, Mapping) else rules or ())


def parse_request(document: Mapping[str, Any]) -> Request:
    """Validate a request. What this release cannot do is refused by name, never ignored."""
    try:
        request = Request.model_validate(document)
    except ValidationError as error:
        raise AxiscopeError(_describe(error)) from None
    if isinstance(request.hardware, str) and request.hardware not in PROFILES:
        raise AxiscopeError(f"There is no hardware profile `{request.hardware}`. There are {', '.join(PROFILES)}.")
    names = [name for name, _ in pairs(request.mesh)]
    if len(set(names)) < len(names) or not all(names):
        raise AxiscopeError("Every mesh axis needs a name of its own.")
    if len(pairs(request.shard)) > MAX_RULES:
        raise AxiscopeError(f"A request has at most {MAX_RULES:,} rules.")
    unsupported = {
        "`program.config`": request.program.config is not None,
        "`dtype`": request.dtype is not None,
        "`strategies`": bool(request.strategies),
        "A target other than `llvm` in `devices`": any(target != "llvm" for _, target in pairs(request.devices)),
        "The `mpi` engine": request.engine == "mpi",
    }
    for feature, used in unsupported.items():
        if used:
            raise AxiscopeError(f"{feature} is not supported yet.")
    return request


def _describe(error: ValidationError) -> str:
    # Of the alternatives in a union, the one that got furthest is the one that was meant.
    problem = max(error.errors(), key=lambda problem: len(problem["loc"]))
    location = [str(part) for part in problem["loc"] if part != "Hardware"]
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    if problem["type"] == "model_type":
        return f"{f'`{location[0]}`' if location else 'A request'} must be a JSON object."
    if location[0] in _SHAPES:
        return f"`{location[0]}` {_SHAPES[location[0]]}. Got {str(problem['input'])[:40]!r}: {problem['msg']}."
    return f"`{'.'.join(location)}`: {problem['msg']}."
