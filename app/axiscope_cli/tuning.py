"""`axiscope tune`."""

import signal
from collections.abc import Iterator, Sequence
from typing import Annotated

import typer
from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

import axiscope
from axiscope.documents.parts import Json
from axiscope.documents.searches import TunedKernel, TuningReport, TuningStage
from axiscope.system.wording import count, format_decimal, format_seconds, format_share
from axiscope.tuning import DEFAULT_TRIALS, MAX_TRIALS
from axiscope.tuning.progress import progress_of
from axiscope_cli.arguments import build_request
from axiscope_cli.errors import EXIT_INTERRUPTED, reporting_errors
from axiscope_cli.options import AsJson, RequestOptions, with_request_options
from axiscope_cli.tables import note, number_table
from axiscope_cli.terminal import open_console, plain, print_json

LIVE_KERNELS = 8
SPARK_WIDTH = 32
SPARKS = "▁▂▃▄▅▆▇█"


@with_request_options("device")
def tune(
    *,
    trials: Annotated[
        int, typer.Option(min=1, max=MAX_TRIALS, metavar="N", help="Candidates to measure, over all kernels.")
    ] = DEFAULT_TRIALS,
    options: RequestOptions,
    as_json: AsJson = False,
) -> None:
    """Search for faster schedules on this machine. Later runs use the winners, and Ctrl-C keeps them."""
    with reporting_errors():
        request = build_request(options)
    with reporting_errors(request):
        report = _watch(request, trials)
    if not report:
        open_console(stderr=True).print("Stopped before anything was measured.")
    elif as_json:
        print_json(report)
    else:
        open_console().print(Group(*_final(report)))
    if not (report and report["finished"]):
        raise typer.Exit(EXIT_INTERRUPTED)


def _watch(request: Json, trials: int) -> TuningReport | None:
    """The last report, which after Ctrl-C is unfinished, if there is one."""
    latest: TuningReport | None = None
    console = open_console(stderr=True)
    # Drawn twice a second and not at every trial, since drawing takes a core from the kernels being timed.
    live = Live(console=console, get_renderable=lambda: Group(*_live(latest)), refresh_per_second=2, transient=True)

    def keep(report: TuningReport) -> None:
        nonlocal latest
        latest = report

    # So that `timeout` and batch schedulers get the report too, and no compiled candidate is left on the disk.
    handlers = {each: signal.signal(each, signal.default_int_handler) for each in (signal.SIGTERM, signal.SIGHUP)}
    if handlers[signal.SIGHUP] == signal.SIG_IGN:  # under nohup
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        if console.is_terminal:
            live.start(refresh=True)
        return axiscope.tune(request, trials, keep)
    except KeyboardInterrupt:
        return latest
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        live.stop()


def _live(report: TuningReport | None) -> Iterator[RenderableType]:
    if not report:
        yield Text("Planning, and timing the default schedules")
        return
    done, stage = progress_of(report)
    bar = Table.grid(padding=(0, 1))
    bar.add_row(ProgressBar(total=1, completed=done, width=SPARK_WIDTH), Text(f"{stage}. Ctrl-C keeps the winners."))
    yield bar
    if report["before_seconds"]:
        yield Text.assemble((_sparks(report), "cyan"), f" Best so far: {_change(report)}")
    yield from _kernels(report["kernels"][:LIVE_KERNELS])
    yield from _funnel(report["stages"], has_reasons=False)


def _final(report: TuningReport) -> Iterator[RenderableType]:
    if report["kernels"]:
        yield from _kernels(report["kernels"])
        yield from _funnel(report["stages"], has_reasons=True)
        yield Text()
    yield from map(note, report["notes"])
    ending = "Finished" if report["finished"] else "Stopped after"
    yield Text(f"{ending} {count(report['trials'], 'trial')} in {format_seconds(report['seconds'])}.")
    if winners := sum(kernel["trace"] is not None for kernel in report["kernels"]):
        yield Text(f"These kernels together: {_change(report)}.", "bold green")
        if used := winners - sum(kernel["overridden_by"] is not None for kernel in report["kernels"]):
            yield Text(f"Later runs use the stored winner of {count(used, 'kernel')}.")
    elif report["trials"]:
        yield Text("No candidate was confirmed faster than its default schedule.", "bold")


def _change(report: TuningReport) -> str:
    before, after = report["before_seconds"], report["after_seconds"]
    return f"{format_seconds(before)} before, {format_seconds(after)} after, {before / after:.2f}× as fast"


def _sparks(report: TuningReport) -> str:
    """The confirmed time by trial, from the defaults' at the top to the best at the bottom."""
    before, gain = report["before_seconds"], report["before_seconds"] - report["after_seconds"]
    ends = (report["trials"] * (column + 1) / SPARK_WIDTH for column in range(SPARK_WIDTH))
    times = (min(step["seconds"] for step in report["best_so_far"] if step["trial"] <= end) for end in ends)
    return "".join(SPARKS[-1 - round((len(SPARKS) - 1) * (before - time) / gain) if gain else -1] for time in times)


def _kernels(kernels: list[TunedKernel]) -> Iterator[RenderableType]:
    def measured(kernel: TunedKernel) -> Sequence[str]:
        before, after = kernel["before_seconds"], kernel["after_seconds"]
        if not (before and after):
            return ("-",) * 5
        times = format_seconds(before), format_seconds(after), f"{before / after:.2f}×"
        return format_share(kernel["share"]), *times, format_decimal(kernel["flops"] / after, "")

    rows = (
        (kernel["name"], f"{kernel['launches']:,}", f"{len(kernel['trial_seconds']):,}", *measured(kernel))
        for kernel in kernels
    )
    yield Text()
    yield number_table(("Kernel", "Launches", "Trials", "Share", "Before", "After", "Gain", "FLOP/s"), rows)


def _funnel(stages: list[TuningStage], *, has_reasons: bool) -> Iterator[RenderableType]:
    def row(stage: TuningStage) -> Sequence[str]:
        time = format_seconds(stage["seconds"]) if stage["candidates"] else "-"
        return stage["name"], f"{stage['candidates']:,}", f"{stage['refused']:,}", time

    yield Text()
    yield number_table(("Stage", "Candidates", "Refused", "Time"), map(row, stages))
    if has_reasons and any(stage["reasons"] for stage in stages):
        yield Text()
        for stage in stages:
            for reason, amount in stage["reasons"].items():
                yield plain(f"{stage['name']} refused {amount:,}: ", "bold") + plain(reason)
