"""The request: the one document that says what to explore."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, StrictInt, ValidationError, field_validator, model_validator

from axiscope.documents.hardware import Hardware
from axiscope.documents.parallel import Parallel
from axiscope.documents.parts import Strict
from axiscope.documents.workloads import Workload
from axiscope.errors import AxiscopeError
from axiscope.frontends.hub import read_address
from axiscope.ir.mesh import MAX_DEVICES
from axiscope.prediction.hardware import PROFILES, profile_named, with_base
from axiscope.sharding.loads import Loader
from axiscope.targets.registry import registered
from axiscope.targets.strategies import TempOpStrategy
from axiscope.targets.target import Target

MAX_RULES = 10_000
Size = Annotated[StrictInt, Field(ge=1, le=2**40)]
Pairs = dict[str, str] | list[tuple[str, str]]

_SHAPES = {
    "mesh": 'maps axis names to numbers of devices, as in {"dp": 2, "tp": 4}',
    "shard": 'maps names or globs to placements, as in {"*.weight": "S[1]"}',
    "devices": 'maps patterns to targets, as in {"op:matmul": "cuda"}',
    "strategies": 'maps op kinds to target keys to implementations, as in {"matmul": {"llvm": "naive"}}',
    "dims": 'maps names to whole numbers, as in {"batch": 8}',
}


class ProgramSource(Strict):
    """Exactly one of `source`, `example`, `upload`, `hub`, `path` and `config`."""

    source: str | None = Field(None, description="A script.")
    example: str | None = Field(None, description="The name of an example.")
    upload: str | None = Field(None, description="The id of an uploaded script, ONNX file or .pt2 file.")
    hub: str | None = Field(None, description="The id or address of a Hugging Face checkpoint or ONNX file.")
    entry: str | None = Field(None, description="Of a script: the function to plan. By default, `main`.")
    file: str | None = Field(None, description="With `hub`: the ONNX file to read.")
    revision: str | None = Field(None, description="With `hub`: a branch, tag or commit.")
    path: str | None = Field(None, description="A script, model file or checkpoint folder. Refused over HTTP.")
    config: dict[str, Any] | None = Field(None, description="A Hugging Face config.json. Its weights are random.")
    shards: str | None = Field(None, description="The folder that `axiscope shard` wrote. Refused over HTTP.")

    @model_validator(mode="before")
    @classmethod
    def _with_address_read(cls, fields: Any) -> Any:
        """A `file` or `revision` that is given holds, so a link stays at its commit."""
        if not isinstance(fields, Mapping) or not isinstance(fields.get("hub"), str):
            return fields
        read = read_address(fields["hub"])
        return {**fields, **{name: value for name, value in read.items() if name == "hub" or not fields.get(name)}}

    @model_validator(mode="after")
    def _one_kind(self) -> "ProgramSource":
        kinds = (self.source, self.example, self.upload, self.hub, self.path, self.config)
        if sum(kind is not None for kind in kinds) != 1:
            raise ValueError("`program` needs exactly one of source, example, upload, hub, path and config.")
        if self.shards is not None and self.hub is None and self.path is None and self.upload is None:
            raise ValueError("`shards` goes with a `path`, `hub` or `upload` that has weights of its own.")
        if self.hub is None and (self.file or self.revision):
            raise ValueError("`file` and `revision` go with `hub`.")
        return self


class Request(Strict):
    """A program, and how to split it."""

    program: ProgramSource
    dims: dict[str, Annotated[StrictInt, Field(ge=0, le=2**40)]] = Field(
        default_factory=dict, description="Sizes of symbolic dimensions."
    )
    workload: Workload = Field(
        Workload.model_validate({}), description="What one step does: a kind, or an object with its settings."
    )
    mesh: dict[str, Size] | list[tuple[str, Size]] | None = Field(None, description="Mesh axes, outermost first.")
    parallel: Parallel | None = Field(None, description="For a language model, in place of `mesh`: its degrees.")
    shard: Pairs | None = Field(None, description="Tensor name or glob, to placement. The last match wins.")
    hardware: str | Hardware = Field("h100", description=f"One of {', '.join(PROFILES)}, or figures.")
    engine: Literal["local", "mpi"] = Field("local", description="All devices in one process, or one process each.")
    loader: Loader = Field("load_sharded_params", description="Each worker reads its slices, or worker 0 reads all.")
    dtype: Literal["float32", "float16", "bfloat16"] | None = Field(None, description="For a config or checkpoint.")
    quantization: Literal["fp8", "fp8_block", "mxfp4", "nvfp4", "int4", "none"] | None = Field(
        None, description="The format to plan a model's projections and experts in. By default, the model's own."
    )
    devices: Pairs | None = Field(None, description="`*`, `op:KIND` or a glob, to a target. The last match wins.")
    strategies: dict[str, dict[str, str]] | None = Field(None, description="Op kind, to target key, to implementation.")

    @field_validator("hardware", mode="before")
    @classmethod
    def _with_base(cls, hardware: Any) -> Any:
        return with_base(hardware) if isinstance(hardware, Mapping) else hardware

    @property
    def profile(self) -> Hardware:
        return profile_named(self.hardware) if isinstance(self.hardware, str) else self.hardware

    def overrides(self) -> list[TempOpStrategy]:
        given = (self.strategies or {}).items()
        rules = [(op, key, name) for op, by_key in given for key, name in by_key.items()]
        # A target's own name is more specific than a key such as `gpu`, so it goes inside.
        return [TempOpStrategy(*rule) for rule in sorted(rules, key=lambda rule: rule[1] in registered())]


def pairs(rules: Mapping[str, Any] | list[tuple[str, Any]] | None) -> list[tuple[str, Any]]:
    return list(rules.items() if isinstance(rules, Mapping) else rules or ())


def parse_request(document: Mapping[str, Any]) -> Request:
    """Validate all of a request that does not depend on its program."""
    try:
        request = Request.model_validate(document)
    except ValidationError as error:
        raise AxiscopeError(_describe(error)) from None
    if isinstance(request.hardware, str):
        profile_named(request.hardware)
    if request.parallel and request.mesh:
        raise AxiscopeError("Give `parallel` or `mesh`, and not both: `parallel` makes a mesh of its own.")
    if request.parallel and request.parallel.devices > MAX_DEVICES:
        raise AxiscopeError(
            f"`parallel` has at most {MAX_DEVICES:,} devices, and these degrees make {request.parallel.devices:,}."
        )
    names = [name for name, _ in pairs(request.mesh)]
    if len(set(names)) < len(names) or not all(names):
        raise AxiscopeError("Every mesh axis needs a name of its own.")
    if len(pairs(request.shard)) + len(pairs(request.devices)) > MAX_RULES:
        raise AxiscopeError(f"A request has at most {MAX_RULES:,} rules.")
    if request.program.shards is not None and request.loader != "load_sharded_params":
        raise AxiscopeError("`shards` goes with the loader `load_sharded_params`.")
    for _, target in pairs(request.devices):
        Target(target)
    request.overrides()
    return request


def parse_hardware(hardware: str | Hardware | Mapping[str, Any]) -> Hardware:
    """What a request with this `hardware` predicts on."""
    return parse_request({"program": {"source": ""}, "hardware": hardware}).profile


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
