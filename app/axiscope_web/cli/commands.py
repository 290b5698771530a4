"""The commands, their options and their exit codes."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

import axiscope
from axiscope import AxiscopeError
from axiscope.runtime.mpi.launcher import is_launched, join_job
from axiscope.targets.registry import attached_devices
from axiscope_web.archives import read_arrays, write_arrays
from axiscope_web.cli import tables
from axiscope_web.cli.arguments import build_request, script_text
from axiscope_web.cli.terminal import open_console, plain, print_error

EXIT_REFUSED = 1
EXIT_MISMATCH = 3  # 2 is Typer's, for a command that is misspelt

commands = typer.Typer(
    help="See how a tensor program is sharded over a mesh of devices, and run it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # placements and users' arguments are full of square brackets
)

Program = Annotated[str, typer.Argument(help="A request, script, ONNX file, checkpoint, hub id or example.")]
Mesh = Annotated[str | None, typer.Option(metavar="NAME=N,...", help="Mesh axes, outermost first: dp=2,tp=4.")]
Shard = Annotated[
    list[str] | None,
    typer.Option(metavar="GLOB=PLACEMENT", help="A rule, like '*.query.weight=S[1]'. Repeat it; the last match wins."),
]
Dim = Annotated[list[str] | None, typer.Option(metavar="NAME=N", help="The size of a symbolic dimension. Repeat it.")]
Hardware = Annotated[str | None, typer.Option(metavar="NAME", help="Predict time on host, a100, h100 or tpu-v5e.")]
Dtype = Annotated[str | None, typer.Option(metavar="TYPE", help="A checkpoint's float type, if not its own.")]
Device = Annotated[list[str] | None, typer.Option(metavar="PATTERN=TARGET", help="Like op:matmul=cuda. Repeat it.")]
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
    dtype: Dtype = None,
    device: Device = None,
    passes: Annotated[bool, typer.Option("--passes", help="Print the program after each pass instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show placements, collectives and costs. Nothing is compiled or run."""
    with _reporting_errors():
        request = build_request(
            program, mesh=mesh, shard=shard or [], dims=dim or [], devices=device or [], hardware=hardware, dtype=dtype
        )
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
    dtype: Dtype = None,
    device: Device = None,
    engine: Annotated[str | None, typer.Option(metavar="NAME", help="local, or mpi for a process each.")] = None,
    shrunken: Annotated[bool, typer.Option("--shrunken", help="Run a small model of the same kind instead.")] = False,
    prompt: Annotated[str | None, typer.Option(help="Show a language model's likeliest next tokens.")] = None,
    inputs: Annotated[Path | None, typer.Option(metavar="IN.npz", help="Inputs by name; others are generated.")] = None,
    outputs: Annotated[Path | None, typer.Option(metavar="OUT.npz", help="Where to save the results.")] = None,
    trace: Annotated[Path | None, typer.Option(metavar="TRACE.json", help="Where to save a Chrome trace.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compile, run, and compare with the unsharded program. Under mpiexec, each rank holds one device."""
    with _reporting_errors():
        cluster = _join_cluster() if is_launched() and engine != "local" else None
    on_error, is_first = cluster and cluster.abort, cluster is None or cluster.WORLD.rank == 0
    with _reporting_errors(on_error=on_error):
        fields = {"hardware": hardware, "dtype": dtype, "engine": engine}
        request = build_request(program, mesh=mesh, shard=shard or [], dims=dim or [], devices=device or [], **fields)
        arrays = read_arrays(inputs) if inputs and is_first else {}
        for path in (outputs, trace):
            if path and is_first and not path.parent.is_dir():
                raise AxiscopeError(f"Cannot save {path.name}: there is no folder {path.parent}.")
    with _reporting_errors(request, on_error):
        with _progress_bar() as progress:
            planned = axiscope.plan(_shrink(request) if shrunken else request)
            report = cluster.check(planned, arrays, prompt) if cluster else planned.check(arrays, progress, prompt)
        if report is None:
            return
        if outputs is not None:
            write_arrays(outputs, report.arrays)
        if trace is not None:
            trace.write_text(json.dumps(report.chrome_trace()), encoding="utf-8")
    document = report.to_json()
    if as_json:
        _print_json(document)
    else:
        tables.print_diagnostics(open_console(), planned.to_json()["diagnostics"])
        tables.print_report(open_console(), document)
    if not document["matches"]:
        raise typer.Exit(EXIT_MISMATCH)


def _shrink(request: dict[str, Any]) -> dict[str, Any]:
    model = axiscope.plan(request).to_json()["model"]
    if not model or not model["shrunken"]:
        raise AxiscopeError("--shrunken goes with a Hugging Face checkpoint or config.")
    open_console(stderr=True).print(plain(model["shrunken"]["message"]))
    return request | {name: model["shrunken"][name] for name in ("program", "dims")}


def _join_cluster() -> Any:
    join_job()
    from axiscope import cluster

    return cluster


@commands.command("shard")
def write_shards(
    program: Program,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where to write the files.")],
    mesh: Mesh = None,
    shard: Shard = None,
    dim: Dim = None,
    dtype: Dtype = None,
) -> None:
    """Write each worker's slices of the weights to a file of its own, and a request that loads them."""
    with _reporting_errors(), _progress_bar() as progress:
        request = build_request(program, mesh=mesh, shard=shard or [], dims=dim or [], dtype=dtype)
        written = output / "request.json"
        if written.exists() and b'"shards"' not in written.read_bytes():
            raise AxiscopeError(f"{written} would be overwritten. Choose another folder.")
        files = axiscope.plan(request).write_shards(output, progress)
        source = {
            name: str(Path(value).resolve()) if name == "path" else value for name, value in request["program"].items()
        }
        request |= {"program": source | {"shards": "."}, "loader": "load_sharded_params"}
        written.write_text(json.dumps(request, indent=2), encoding="utf-8")
    open_console().print(plain(f"Wrote {len(files)} files. {written} is the request that loads them."))


@commands.command()
def devices(as_json: AsJson = False) -> None:
    """List the hardware that runs can use."""
    if as_json:
        _print_json(attached_devices())
    else:
        tables.print_devices(open_console(), attached_devices())


@contextmanager
def _progress_bar() -> Iterator[Callable[[float, str], None]]:
    console = open_console(stderr=True)
    columns = (BarColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal or is_launched()) as bar:
        task = bar.add_task("Planning", total=1)
        yield lambda done, stage: bar.update(task, completed=done, description=plain(stage).plain)


def _print_json(document: dict[str, Any]) -> None:
    typer.echo(json.dumps(document, indent=2))


@contextmanager
def _reporting_errors(
    request: dict[str, Any] | None = None, on_error: Callable[[BaseException], object] | None = None
) -> Iterator[None]:
    """Turn a refusal into a message and an exit code. Given the request, the message quotes its script."""
    try:
        yield
    except BaseException as error:
        if on_error:
            on_error(error)
        if isinstance(error, AxiscopeError):
            print_error(error, script_text(request) if request and error.line else None)
        elif isinstance(error, OSError):
            print_error(AxiscopeError(f"{error.filename}: {error.strerror}." if error.filename else str(error)), None)
        else:
            raise
        raise typer.Exit(EXIT_REFUSED) from None
