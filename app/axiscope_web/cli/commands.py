"""The commands, their options and their exit codes."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

import axiscope
from axiscope import AxiscopeError
from axiscope_web.archives import read_arrays, write_arrays
from axiscope_web.cli import tables
from axiscope_web.cli.arguments import build_request, script_text
from axiscope_web.cli.terminal import open_console, print_error
from axiscope_web.devices import list_devices

EXIT_REFUSED = 1
EXIT_MISMATCH = 3  # 2 is Typer's, for a command that is misspelt

commands = typer.Typer(
    help="See how a tensor program is sharded over a mesh of devices, and run it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # placements and users' arguments are full of square brackets
)

Program = Annotated[str, typer.Argument(help="A request (.json), a script, an ONNX file, a hub id or an example.")]
Mesh = Annotated[str | None, typer.Option(metavar="NAME=N,...", help="Mesh axes, outermost first: dp=2,tp=4.")]
Shard = Annotated[
    list[str] | None,
    typer.Option(metavar="GLOB=PLACEMENT", help="A rule, like '*.query.weight=S[1]'. Repeat it; the last match wins."),
]
Dim = Annotated[list[str] | None, typer.Option(metavar="NAME=N", help="The size of a symbolic dimension. Repeat it.")]
Hardware = Annotated[str | None, typer.Option(metavar="NAME", help="Predict time on host, a100, h100 or tpu-v5e.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, as the REST API gives it.")]


def main() -> None:
    commands(prog_name="axiscope")


@commands.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on. There is no login.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port; 0 picks a free one.")] = 8000,
) -> None:
    """Serve the explorer and the REST API."""
    from axiscope_web import server  # here, so that the other commands and the workers do without Flask

    with _reporting_errors():
        server.serve(host, port)


@commands.command()
def plan(
    program: Program,
    mesh: Mesh = None,
    shard: Shard = None,
    dim: Dim = None,
    hardware: Hardware = None,
    passes: Annotated[bool, typer.Option("--passes", help="Print the program after each pass instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show placements, collectives and costs. Nothing is compiled or run."""
    with _reporting_errors():
        request = build_request(program, mesh=mesh, shard=shard or [], dims=dim or [], hardware=hardware)
    with _reporting_errors(request):
        planned = axiscope.plan(request)
        document = {"passes": planned.passes()} if passes else planned.to_json()
    if as_json:
        _print_json(document)
    elif passes:
        tables.print_passes(open_console(), document["passes"])
    else:
        tables.print_plan(open_console(), document)


@commands.command()
def run(
    program: Program,
    mesh: Mesh = None,
    shard: Shard = None,
    dim: Dim = None,
    hardware: Hardware = None,
    inputs: Annotated[Path | None, typer.Option(metavar="IN.npz", help="Inputs by name; others are generated.")] = None,
    outputs: Annotated[Path | None, typer.Option(metavar="OUT.npz", help="Where to save the results.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compile, run, and compare with the unsharded program."""
    with _reporting_errors():
        request = build_request(program, mesh=mesh, shard=shard or [], dims=dim or [], hardware=hardware)
        arrays = None if inputs is None else read_arrays(inputs)
        if outputs is not None and not outputs.parent.is_dir():
            raise AxiscopeError(f"Cannot save the outputs: there is no folder {outputs.parent}.")
    console = open_console(stderr=True)
    columns = (BarColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    with _reporting_errors(request):
        with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
            task = bar.add_task("Planning", total=1)
            planned = axiscope.plan(request)
            report = planned.check(arrays, lambda done, stage: bar.update(task, completed=done, description=stage))
        if outputs is not None:
            write_arrays(outputs, report.arrays)
    document = report.to_json()
    if as_json:
        _print_json(document)
    else:
        tables.print_diagnostics(open_console(), planned.to_json()["diagnostics"])
        tables.print_report(open_console(), document)
    if not document["matches"]:
        raise typer.Exit(EXIT_MISMATCH)


@commands.command()
def devices(as_json: AsJson = False) -> None:
    """List the hardware that runs can use."""
    if as_json:
        _print_json({"devices": list_devices()})
    else:
        tables.print_devices(open_console(), list_devices())


def _print_json(document: dict[str, Any]) -> None:
    typer.echo(json.dumps(document, indent=2))


@contextmanager
def _reporting_errors(request: dict[str, Any] | None = None) -> Iterator[None]:
    """Turn a refusal into a message and an exit code. Given the request, the message quotes its script."""
    try:
        yield
    except AxiscopeError as error:
        print_error(error, script_text(request) if request and error.line else None)
        raise typer.Exit(EXIT_REFUSED) from None
    except OSError as error:
        print_error(AxiscopeError(f"{error.filename}: {error.strerror}." if error.filename else str(error)), None)
        raise typer.Exit(EXIT_REFUSED) from None
