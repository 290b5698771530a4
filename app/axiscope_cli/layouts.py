"""`axiscope layouts`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from axiscope import AxiscopeError
from axiscope.api.layouts import find_layouts
from axiscope.documents.layouts import FoundLayout, LayoutsReport
from axiscope.system.wording import format_bytes, format_seconds, format_share
from axiscope_cli.arguments import build_request, check_request_output, write_request
from axiscope_cli.errors import EXIT_INTERRUPTED, reporting_errors
from axiscope_cli.options import AsJson, RequestOptions, with_request_options
from axiscope_cli.searching import watched
from axiscope_cli.tables import note, number_table
from axiscope_cli.terminal import open_console, plain, print_json


@with_request_options("hardware")
def layouts(
    *,
    devices: Annotated[int, typer.Option(metavar="N", help="How many devices there are.")],
    first_token_seconds: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="In serving: the longest wait for the first token.")
    ] = None,
    token_seconds: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="In decoding: the longest time for each token.")
    ] = None,
    framework: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only what torchtitan, megatron, vllm or sglang runs.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE.json", help="Save the best layout, as a request.")
    ] = None,
    options: RequestOptions,
    as_json: AsJson = False,
) -> None:
    """Rank the ways to train or serve a language model on so many devices."""
    with reporting_errors():
        if options.mesh or options.parallel or options.shard or options.preset:
            raise AxiscopeError(
                "The search chooses the layout, so it goes without --mesh, --parallel, --shard and --preset."
            )
        request = build_request(options, example_rules=False)
        check_request_output(output, request)
    with reporting_errors(request):
        report = watched(
            lambda show: find_layouts(request, devices, first_token_seconds, token_seconds, framework, show)
        )
        if report and as_json:
            print_json(report)
        elif report and report["layouts"]:
            _print_report(open_console(), report)
        if output is not None and report and report["layouts"]:
            write_request(report["layouts"][0]["request"], output)
            open_console(stderr=True).print(plain(f"Saved the best layout as {output}."))
        if not (report and report["finished"]):
            raise typer.Exit(EXIT_INTERRUPTED)
        if report["refusal"]:
            raise AxiscopeError(report["refusal"])


def _print_report(console: Console, report: LayoutsReport) -> None:
    rows = [
        (
            str(number),
            f"{row['totals']['tokens_per_second']:,.0f}",
            format_seconds(row["totals"]["seconds"]),
            *([format_seconds(row["first_token_seconds"])] if row["first_token_seconds"] else []),
            format_bytes(row["totals"]["peak_bytes"]),
            format_share(row["totals"]["mfu"]),
        )
        for number, row in enumerate(report["layouts"], 1)
    ]
    first = ("First token",) * bool(report["layouts"][0]["first_token_seconds"])
    console.print(number_table(("Layout", "Tokens a second", "Step", *first, "Peak memory", "MFU"), rows))
    for number, row in enumerate(report["layouts"], 1):
        console.print(plain(f"{number}. {_flags(row)}", "bold"), soft_wrap=True)
        console.print(plain(f"   {row['why']}"))
    for text in report["notes"]:
        console.print(note(text))


def _flags(row: FoundLayout) -> str:
    """As `axiscope plan` takes them."""
    request = row["request"]
    degrees = ",".join(name if size is True else f"{name}={size}" for name, size in request["parallel"].items())
    settings = (
        f",{name}={request['workload'][name]}" for name in ("microbatches", "recompute") if name in request["workload"]
    )
    workload = request["workload"]["kind"] + "".join(settings)
    return f"--parallel {degrees or 'dp=1'} --workload {workload} --dim batch={request['dims']['batch']}"
