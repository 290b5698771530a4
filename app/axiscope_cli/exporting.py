"""`axiscope export`."""

import sys
from typing import Annotated

import typer

import axiscope
from axiscope.export import ALL_FORMATS
from axiscope.system.storage import replacing
from axiscope_cli.arguments import build_request, check_output
from axiscope_cli.errors import reporting_errors
from axiscope_cli.options import Output, RequestOptions, with_request_options
from axiscope_cli.tables import note
from axiscope_cli.terminal import open_console, plain


@with_request_options("hardware", "device")
def export(
    *,
    format: Annotated[str, typer.Option("--format", metavar="NAME", help=f"One of {', '.join(ALL_FORMATS)}.")],
    output: Output = None,
    options: RequestOptions,
) -> None:
    """Write the plan for JAX, PyTorch, TVM or ONNX, as a launch script, or as a report. Notes go to standard error."""
    with reporting_errors():
        request = build_request(options)
        check_output(output, request)
    with reporting_errors(request):
        exported = axiscope.plan(request).export_file(format.strip().lower())
        content = exported.content
        data = content.encode() if isinstance(content, str) else content
        if output is not None:
            with replacing(output) as draft:
                draft.write_bytes(data)
        elif not sys.stdout.isatty():
            typer.echo(data, nl=False)
        elif isinstance(content, str):
            open_console().print(plain(content), soft_wrap=True, end="")
        else:
            raise axiscope.AxiscopeError(f"This export is not text. Save it with -o {exported.filename}.")
    for text in exported.notes:
        open_console(stderr=True).print(note(text), soft_wrap=True)
