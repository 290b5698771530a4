"""`axiscope search`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer
from rich.console import Console

from axiscope import AxiscopeError
from axiscope.documents.layouts import LayoutsReport
from axiscope.documents.searches import SearchReport
from axiscope.system.wording import format_bytes, format_capacity, format_seconds, mesh_name
from axiscope_cli.arguments import build_request, check_request_output, parse_bytes, write_request
from axiscope_cli.errors import EXIT_INTERRUPTED, reporting_errors
from axiscope_cli.options import AsJson, RequestOptions, with_request_options
from axiscope_cli.tables import note, number_table
from axiscope_cli.terminal import open_console, plain, print_json, print_table, progress_bar

Report = TypeVar("Report", SearchReport, LayoutsReport)


@with_request_options("hardware")
def search(
    *,
    memory_limit: Annotated[
        str | None, typer.Option(metavar="SIZE", help="For each device, like 80GB. By default the hardware's.")
    ] = None,
    devices: Annotated[int | None, typer.Option(metavar="N", help="Try every mesh of N devices.")] = None,
    time_limit: Annotated[float, typer.Option(metavar="SECONDS", help="When to settle for the best so far.")] = 60,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE.json", help="Save the plan found, as a request.")
    ] = None,
    options: RequestOptions,
    as_json: AsJson = False,
) -> None:
    """Find the fastest rules that fit in memory. Your own rules are kept, unless you give --devices."""
    with reporting_errors():
        if devices is not None and (options.mesh or options.parallel or options.shard or options.preset):
            raise AxiscopeError(
                "--devices chooses the mesh and all its rules, so it goes without --mesh, --parallel, --shard and "
                "--preset."
            )
        limit = None if memory_limit is None else parse_bytes("--memory-limit", memory_limit)
        request = build_request(options, example_rules=False)
        check_request_output(output, request)
    with reporting_errors(request):
        from axiscope.api.searching import find_plans  # here, so that the other commands do without the solver

        report = watched(lambda show: find_plans(request, limit, devices, time_limit, show))
        if not report:
            open_console(stderr=True).print("Stopped before any plan was found.")
        elif as_json:
            print_json(report)
        else:
            _print_report(open_console(), report)
        if output is not None and report and report["request"]:
            write_request(report["request"], output)
            open_console(stderr=True).print(plain(f"Saved the plan as {output}."))
        if not (report and report["finished"]):
            raise typer.Exit(EXIT_INTERRUPTED)
        if report["refusal"]:
            raise AxiscopeError(report["refusal"])


def watched(search: Callable[[Callable[[Report], None]], Report]) -> Report | None:
    """The last report, which after Ctrl-C is unfinished, if there is one."""
    latest = None
    with progress_bar() as show:

        def keep(report: Report) -> None:
            nonlocal latest
            latest = report
            show(report["progress"], report["stage"])

        try:
            return search(keep)
        except KeyboardInterrupt:
            return latest


def _print_report(console: Console, report: SearchReport) -> None:
    points = sorted(report["points"], key=lambda point: point["seconds"])
    best = None if report["best"] is None else report["points"][report["best"]]
    rows = [
        (
            mesh_name(point["mesh"]),
            format_seconds(point["seconds"]),
            format_bytes(point["peak_bytes"]),
            format_bytes(point["sent_bytes"]),
            str(len(point["shard"])),
            "best" if point is best else "yes" if point["fits"] else "no",
        )
        for point in points
    ]
    if rows:
        console.print(number_table(("Mesh", "Time", "Peak memory", "Sent", "Rules", "Fits"), rows))
    if best:
        limit = format_capacity(report["memory_limit"])
        if best["shard"]:
            print_table(console, ("Rule", "Placement"), best["shard"])
        console.print(
            plain(
                f"The fastest plan found within {limit} is on {mesh_name(best['mesh'])}: "
                f"{format_seconds(best['seconds'])} predicted, and {format_bytes(best['peak_bytes'])} at peak.",
                "bold green",
            )
        )
    for text in report["notes"]:
        console.print(note(text))
