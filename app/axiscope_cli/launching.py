"""`axiscope audit`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import axiscope
from axiscope.export.launch import FRAMEWORKS
from axiscope.export.launch.frameworks import BY_NAME
from axiscope.export.launch.shell import MAX_CHARACTERS
from axiscope.system.wording import listing
from axiscope_cli import tables
from axiscope_cli.arguments import build_request, check_output, open_hardware, write_request
from axiscope_cli.errors import reporting_errors
from axiscope_cli.options import AsJson, RequestOptions
from axiscope_cli.terminal import open_console, plain, print_json


def audit(
    command: Annotated[str, typer.Argument(help="A launch command in quotes, a job script, or - for standard input.")],
    model: Annotated[
        str | None, typer.Option(metavar="PROGRAM", help="Plan this model or request, and not the command's model.")
    ] = None,
    devices: Annotated[int | None, typer.Option(metavar="N", help="How many, if the command does not say.")] = None,
    framework: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"Accept only one of {', '.join(FRAMEWORKS)}.")
    ] = None,
    hardware: Annotated[str | None, typer.Option(metavar="NAME|FILE", help="The hardware to predict on.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save the request.")] = None,
    as_json: AsJson = False,
) -> None:
    """Plan the job that a command of torchtitan, Megatron-LM, vLLM or SGLang launches. The command is never run."""
    with reporting_errors():
        given = None if model is None else build_request(RequestOptions(model))
        reading = axiscope.read_launch(_text(command), given, framework=framework, devices=devices)
        request = reading["request"]
        request |= {} if hardware is None else {"hardware": open_hardware(hardware)}
        if "program" not in request and (output or not as_json):
            raise axiscope.AxiscopeError("The command names no model that can be opened. Give one with --model.")
        if output is not None:
            check_output(output, request)
            check_output(output, {"program": {"path": command if _is_file(command) else None}})
            write_request(request, output)
    if as_json:
        print_json(reading)
        return
    console = open_console()
    settings = [("--parallel", request["parallel"]), ("--workload", request["workload"]), ("--dim", request["dims"])]
    options = " ".join(f"{option} {_spelt(values)}" for option, values in settings if values)
    console.print(plain(f"{BY_NAME[reading['framework']].title}'s command is {options}"), soft_wrap=True)
    ignored = [f"These flags are ignored: {listing(reading['ignored'])}."] * bool(reading["ignored"])
    for text in (*reading["notes"], *ignored):
        console.print(tables.note(text))
    with reporting_errors(request):
        planned = axiscope.plan(request)
        tables.print_plan(console, planned.to_json(), planned.profile())


def _spelt(values: dict[str, object]) -> str:
    return ",".join(f"{name}={value}".removeprefix("kind=").removesuffix("=True") for name, value in values.items())


def _is_file(command: str) -> bool:
    return len(command) < 256 and "\0" not in command and Path(command).is_file()


def _text(command: str) -> str:
    if command == "-":
        return sys.stdin.buffer.read(4 * MAX_CHARACTERS + 1).decode(errors="replace")
    if _is_file(command):
        with Path(command).open(errors="replace", encoding="utf-8") as file:
            return file.read(MAX_CHARACTERS + 1)
    if len(command.split()) == 1 and command.endswith((".sh", ".sbatch", ".slurm", ".toml", ".py", ".txt")):
        raise axiscope.AxiscopeError(f"There is no file {command}.")
    return command
