"""`axiscope calibrate`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Group, RenderableType
from rich.text import Text

import axiscope
from axiscope import AxiscopeError
from axiscope.documents.calibrations import CalibrationReport
from axiscope.system.storage import replacing
from axiscope_cli.arguments import open_hardware
from axiscope_cli.errors import reporting_errors
from axiscope_cli.options import AsJson
from axiscope_cli.tables import note, number_table
from axiscope_cli.terminal import open_console, plain, print_json, progress_bar


def calibrate(
    tables: Annotated[list[Path] | None, typer.Argument(help="CSV files of measurements, or folders of them.")] = None,
    *,
    hardware: Annotated[str | None, typer.Option(metavar="NAME", help="Fit only the rows of this hardware.")] = None,
    base: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="The profile that gives peak rates and memory size.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="NAME", help="Measure llvm or cuda; by default a GPU if there is one.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="PATH", help="Save the profile as this .json, or each in this folder."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Fit a hardware profile to tables of measurements. With no tables, measure this machine for `host`."""
    with reporting_errors():
        if output and not output.parent.is_dir():
            raise AxiscopeError(f"Cannot save {output.name}: there is no folder {output.parent}.")
        if output and output.is_file() and any(table.exists() and output.samefile(table) for table in tables or ()):
            raise AxiscopeError(f"{output} is one of the tables, and would be overwritten. Choose another name.")
        start = None if base is None else open_hardware(base)
        with progress_bar() as progress:
            report = axiscope.calibrate(tables or None, hardware=hardware, base=start, target=target, progress=progress)
        saved = _save(report, output) if output else []
    if as_json:
        print_json(report)
    else:
        open_console().print(Group(*_summary(report, saved)))


def _save(report: CalibrationReport, output: Path) -> list[Path]:
    profiles = [profile["hardware"] for profile in report["profiles"]]
    names = [profile["name"] for profile in profiles]
    if output.is_dir() or not (output.suffix or output.exists()):
        paths = [output / f"{''.join(c if c.isalnum() else '-' for c in name)}.json" for name in names]
        if len(set(paths)) < len(paths):
            raise AxiscopeError(f"Two of {', '.join(names)} would share a file. Choose one with --hardware.")
        output.mkdir(exist_ok=True)
    elif len(profiles) > 1:
        raise AxiscopeError(f"The tables have {', '.join(names)}. Choose one with --hardware, or save to a folder.")
    else:
        paths = [output]
    for profile, path in zip(profiles, paths, strict=True):
        with replacing(path) as draft:
            draft.write_text(json.dumps(profile, indent=2) + "\n", encoding="utf-8")
    return paths


def _summary(report: CalibrationReport, saved: list[Path]) -> Iterator[RenderableType]:
    yield Text("Errors, as the median and the 90th percentile. A held-out row is predicted by a fit to the others.")
    for profile in report["profiles"]:
        rows = (
            (
                errors["table"],
                f"{errors['rows']:,}",
                *(
                    f"{median:.1%}, {tail:.0%}"
                    for median, tail in (errors["before"], errors["fitted"], errors["held_out"])
                ),
            )
            for errors in profile["errors"]
        )
        yield Text()
        yield plain(profile["hardware"]["name"], "bold")
        yield number_table(("Table", "Rows", "Before", "Fitted", "Held out"), rows)
    yield Text()
    yield from map(note, report["notes"])
    if report["measured_on"]:
        yield plain(f"Measured {report['measured_on']}. From now on, `--hardware host` uses this profile.")
    elif not saved:
        yield Text("Nothing is saved. Add `--output FILE.json` for one profile, or `--output FOLDER` for several.")
    yield from (plain(f"Saved {path}. Use it with `--hardware {path}`.") for path in saved)
