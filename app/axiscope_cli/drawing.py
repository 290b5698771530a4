"""`axiscope draw`."""

from typing import Annotated

import typer

import axiscope
from axiscope.system.storage import replacing
from axiscope_cli.arguments import build_request, check_output
from axiscope_cli.errors import reporting_errors
from axiscope_cli.options import Output, RequestOptions, with_request_options
from axiscope_web.pictures import drawings


@with_request_options("device")
def draw(
    *,
    view: Annotated[drawings.View, typer.Option(help="What to draw.")] = "graph",
    tensor: Annotated[
        str | None, typer.Option(metavar="NAME", help="The tensor to mark, or whose shards to draw.")
    ] = None,
    output: Output = None,
    options: RequestOptions,
) -> None:
    """Draw the Graph, Axes or Sharding view as SVG."""
    with reporting_errors():
        if output is not None and output.suffix.lower() not in (".svg", ""):
            raise axiscope.AxiscopeError(f"A drawing is SVG, so name the file {output.with_suffix('.svg')}.")
        request = build_request(options)
        check_output(output, request)
    with reporting_errors(request):
        plan = axiscope.plan(request)
        picture = drawings.draw(view, plan, plan.to_json(), tensor)
        if output is None:
            typer.echo(picture)
        else:
            with replacing(output) as draft:
                draft.write_bytes(picture)
