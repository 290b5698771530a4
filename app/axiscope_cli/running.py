"""`axiscope run` and `axiscope shard`: the commands that read weights."""

import json
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import axiscope
from axiscope import AxiscopeError
from axiscope.api.archives import read_arrays, write_arrays
from axiscope.runtime.mpi.launcher import is_launched, join_job
from axiscope.system.storage import replacing
from axiscope.system.wording import count
from axiscope_cli import tables
from axiscope_cli.arguments import build_request, check_output
from axiscope_cli.errors import EXIT_MISMATCH, reporting_errors
from axiscope_cli.options import AsJson, RequestOptions, with_request_options
from axiscope_cli.terminal import open_console, plain, print_json, progress_bar


@with_request_options("hardware", "device", "engine")
def run(
    *,
    options: RequestOptions,
    shrunken: Annotated[bool, typer.Option("--shrunken", help="Run a small model of the same kind instead.")] = False,
    prompt: Annotated[str | None, typer.Option(help="Text for a language model to continue.")] = None,
    steps: Annotated[int | None, typer.Option(metavar="N", help="Steps of training, or new tokens of decode.")] = None,
    inputs: Annotated[Path | None, typer.Option(metavar="IN.npz", help="Inputs by name; others are generated.")] = None,
    outputs: Annotated[Path | None, typer.Option(metavar="OUT.npz", help="Where to save the results.")] = None,
    trace: Annotated[Path | None, typer.Option(metavar="TRACE.json", help="Where to save a Chrome trace.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compile, run, and compare with the unsharded program. Under mpiexec, each rank holds one device."""
    with reporting_errors():
        cluster = _join_cluster() if is_launched() and options.engine != "local" else None
    on_error, is_first = cluster and cluster.abort, cluster is None or cluster.WORLD.rank == 0
    with reporting_errors(on_error=on_error):
        request = build_request(options)
        arrays = read_arrays(inputs) if inputs and is_first else {}
        for path in (outputs, trace) if is_first else ():
            check_output(path, request)
    with reporting_errors(request, on_error):
        with progress_bar(not is_launched()) as progress:
            planned = axiscope.plan(_shrink(request) if shrunken else request)
            report = (
                cluster.check(planned, arrays, prompt, steps)
                if cluster
                else planned.check(arrays, progress, prompt, steps)
            )
        if report is None:
            return
        if outputs is not None:
            write_arrays(outputs, report.arrays)
        if trace is not None:
            with replacing(trace) as draft:
                draft.write_text(json.dumps(report.chrome_trace()), encoding="utf-8")
    document = report.to_json()
    if as_json:
        print_json(document)
    else:
        shown = planned.to_json()
        tables.print_request(open_console(), shown)
        tables.print_diagnostics(open_console(), shown["diagnostics"])
        tables.print_report(open_console(), document)
    if not document["matches"]:
        raise typer.Exit(EXIT_MISMATCH)


def _shrink(request: dict[str, Any]) -> dict[str, Any]:
    model = axiscope.plan(request).to_json()["model"]
    if not model or not model["shrunken"]:
        raise AxiscopeError("--shrunken goes with a Hugging Face checkpoint or config.")
    open_console(stderr=True).print(plain(model["shrunken"]["message"]))
    return request | {field: value for field, value in model["shrunken"].items() if field != "message"}


def _join_cluster() -> Any:
    join_job()
    from axiscope.api import cluster

    return cluster


@with_request_options()
def write_shards(
    *,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where to write the files.")],
    options: RequestOptions,
) -> None:
    """Write each worker's slices of the weights to a file of its own, and a request that loads them."""
    with reporting_errors(), progress_bar() as progress, warnings.catch_warnings(record=True) as notes:
        request = build_request(options)
        written = output / "request.json"
        if written.exists() and b'"shards"' not in written.read_bytes():
            raise AxiscopeError(f"{written} would be overwritten. Choose another folder.")
        files = axiscope.plan(request).write_shards(output, progress)
        source = {
            name: str(Path(value).resolve()) if name == "path" else value for name, value in request["program"].items()
        }
        request |= {"program": source | {"shards": "."}, "loader": "load_sharded_params"}
        with replacing(written) as draft:
            draft.write_text(json.dumps(request, indent=2), encoding="utf-8")
    for each in notes:
        open_console().print(tables.note(str(each.message)))
    open_console().print(plain(f"Wrote {count(len(files), 'file')}. {written} is the request that loads them."))
