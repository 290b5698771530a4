"""The list of commands, and those too short for a file of their own."""

from typing import Annotated

import typer

import axiscope
from axiscope.documents.plans import Plan, Snapshot
from axiscope.targets.registry import attached_devices
from axiscope_cli import tables
from axiscope_cli.arguments import build_request
from axiscope_cli.calibrating import calibrate
from axiscope_cli.drawing import draw
from axiscope_cli.errors import reporting_errors
from axiscope_cli.exporting import export
from axiscope_cli.launching import audit
from axiscope_cli.layouts import layouts
from axiscope_cli.options import AsJson, RequestOptions, with_request_options
from axiscope_cli.running import run, write_shards
from axiscope_cli.searching import search
from axiscope_cli.serving import serving
from axiscope_cli.terminal import open_console, print_json
from axiscope_cli.tuning import tune


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on. Off loopback, it needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port; 0 picks a free one.")] = 8000,
) -> None:
    """Serve the explorer and the REST API."""
    from axiscope_web import server  # here, so that the other commands and the workers do without Flask

    with reporting_errors():
        server.serve(host, port)


@with_request_options("hardware", "device")
def plan(
    *,
    options: RequestOptions,
    passes: Annotated[bool, typer.Option("--passes", help="Print the program after each pass instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show placements, collectives and costs. Nothing is compiled or run."""
    with reporting_errors():
        request = build_request(options)
    with reporting_errors(request):
        planned = axiscope.plan(request)
        document: Plan | list[Snapshot] = planned.passes() if passes else planned.to_json()
    if as_json:
        print_json({"passes": document} if passes else document)
    elif isinstance(document, list):
        tables.print_passes(open_console(), document)
    else:
        tables.print_plan(open_console(), document, planned.profile())
        if document["training"] and not document["totals"]["fits"]:
            tables.print_remedies(open_console(), planned.remedies())


def devices(as_json: AsJson = False) -> None:
    """List the hardware that runs can use."""
    if as_json:
        print_json(attached_devices())
    else:
        tables.print_devices(open_console(), attached_devices())


commands = typer.Typer(
    help="See how a tensor program is sharded over a mesh of devices, and run it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # placements and users' arguments are full of square brackets
)
for command in (serve, plan, serving, layouts, search, export, audit, run, tune, calibrate, draw, devices):
    commands.command()(command)
commands.command("shard")(write_shards)


def main() -> None:
    commands(prog_name="axiscope")
