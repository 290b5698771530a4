"""The arguments and options that several commands take."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from axiscope.prediction.hardware import PROFILES

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, as the REST API gives it.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save it instead of printing it.")]
Command = Callable[..., None]

_OF_SOME_COMMANDS = {"hardware", "device", "engine"}


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


@dataclass(frozen=True)
class RequestOptions:
    """What a command line says about its request."""

    program: Annotated[str, typer.Argument(help="A request, script, model file, checkpoint, hub id or example.")]
    workload: Annotated[
        str | None, _option("KIND,NAME=VALUE,...", "forward, train, prefill or decode: train,microbatches=4.")
    ] = None
    mesh: Annotated[str | None, _option("NAME=N,...", "Mesh axes, outermost first: dp=2,tp=4.")] = None
    parallel: Annotated[
        str | None, _option("DEGREE=N,...", "A language model's degrees: tp=8,dp=4,ep=8,sequence,zero=1.")
    ] = None
    shard: Annotated[
        list[str] | None,
        _option("GLOB=PLACEMENT", "A rule, like '*.query.weight=S[1]'. Repeat it; the last match wins."),
    ] = None
    preset: Annotated[str | None, _option("NAME", "A language model's mesh and rules, like tensor or data_tensor.")] = (
        None
    )
    entry: Annotated[str | None, _option("FUNCTION", "The function of a script to plan.")] = None
    dim: Annotated[list[str] | None, _option("NAME=N", "The size of a symbolic dimension. Repeat it.")] = None
    hardware: Annotated[str | None, _option("NAME|FILE", f"Predict on {', '.join(PROFILES)} or a profile's JSON.")] = (
        None
    )
    dtype: Annotated[str | None, _option("TYPE", "A checkpoint's float type, if not its own.")] = None
    quantization: Annotated[
        str | None, _option("FORMAT", "Plan a model's weights as fp8, fp8_block, mxfp4, nvfp4, int4 or none.")
    ] = None
    device: Annotated[list[str] | None, _option("PATTERN=TARGET", "Like op:matmul=cuda. Repeat it.")] = None
    engine: Annotated[str | None, _option("NAME", "local, or mpi for a process each.")] = None


def with_request_options(*also: str) -> Callable[[Command], Command]:
    """Shows Typer the fields of `RequestOptions` in place of a command's parameter `options`.

    The command takes those that every command does, and `also` some of the others.
    """
    fields = inspect.signature(RequestOptions).parameters
    taken = [field for name, field in fields.items() if name in also or name not in _OF_SOME_COMMANDS]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gathering(**given: Any) -> None:
            command(options=RequestOptions(**{field.name: given.pop(field.name) for field in taken}), **given)

        own = inspect.signature(command).parameters.values()
        spread = [each for parameter in own for each in (taken if parameter.name == "options" else [parameter])]
        signature = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in spread])
        gathering.__signature__ = signature  # type: ignore[attr-defined]
        gathering.__annotations__ = {each.name: each.annotation for each in spread}
        return gathering

    return decorate
