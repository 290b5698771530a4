"""`axiscope serving`."""

from rich.console import Console

import axiscope
from axiscope.api.request import parse_request
from axiscope.documents.serving import Serving
from axiscope.examples import with_workload
from axiscope.system.wording import count, format_bytes, format_seconds
from axiscope_cli import tables
from axiscope_cli.arguments import build_request
from axiscope_cli.errors import reporting_errors
from axiscope_cli.options import AsJson, RequestOptions, with_request_options
from axiscope_cli.terminal import open_console, print_json, print_table

BAR = 24


@with_request_options("hardware")
def serving(*, options: RequestOptions, as_json: AsJson = False) -> None:
    """Predict a language model's time to the first token, time for each token, throughput and largest batch."""
    with reporting_errors():
        request = build_request(options)
        if not parse_request(request).workload.has_cache:
            request = with_workload(request, "decode")
    with reporting_errors(request):
        figures = axiscope.plan(request).serving()
    if as_json:
        print_json(figures)
    else:
        _print_serving(open_console(), figures)


def _print_serving(console: Console, figures: Serving) -> None:
    where, batch = count(figures["devices"], "device"), f"at a batch of {figures['batch']:,}"
    rows = [
        ("Time to the first token", format_seconds(figures["first_token_seconds"])),
        (f"Time for each token, {batch}", format_seconds(figures["token_seconds"])),
        (f"Tokens a second for each device, {batch}", f"{figures['tokens_per_second_per_device']:,.1f}"),
        ("Largest batch that fits", f"{figures['largest_batch']:,}"),
    ]
    print_table(console, (f"Serving {count(figures['context'], 'token')} on {where}", "Predicted"), rows)
    most = max(point["tokens_per_second_per_device"] for point in figures["points"])
    curve = [
        (
            f"{point['batch']:,}",
            format_seconds(point["token_seconds"]),
            f"{point['tokens_per_second_per_user']:,.1f}",
            f"{rate:,.1f}",
            format_bytes(point["peak_bytes"]),
            "█" * max(round(BAR * rate / most), 1) if point["fits"] else "does NOT fit",
        )
        for point in figures["points"]
        for rate in [point["tokens_per_second_per_device"]]
    ]
    print_table(console, ("Batch", "Each token", "Tokens/s, user", "Tokens/s, device", "Peak", ""), curve)
    for text in figures["notes"]:
        console.print(tables.note(text))
