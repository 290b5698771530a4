"""A plan's figures on a terminal: memory against the limit, the timeline, and where each total comes from.

Each kind has a character of its own as well as a colour, so that the bars read the same in a file.
"""

import math
from collections import defaultdict
from typing import cast

from rich.console import Console
from rich.text import Text

from axiscope.documents.plans import Plan, Profile
from axiscope.system.wording import (
    byte_size,
    format_bytes,
    format_capacity,
    format_decimal,
    format_seconds,
    format_share,
)
from axiscope_cli.terminal import plain, print_table

WIDTH = 60
MAX_STAGES = 8
SAVED_ROWS = 5
Span = tuple[str, float, float]  # a kind of mark, with its start and end
Lanes = dict[tuple[int, str], list[Span]]  # by stage and name
MARKS = {
    "weights": ("█", "blue"),
    "gradients": ("▚", "green"),
    "optimizer": ("▞", "magenta"),
    "cache": ("▄", "cyan"),
    "activations": ("▓", "yellow"),
    "reserve": ("░", ""),
    "free": ("·", "dim"),
    "kernels": ("█", "blue"),
    "hidden communication": ("░", "green"),
    "exposed communication": ("!", "bold red"),
    "forward": ("F", "blue"),
    "backward": ("B", "green"),
    "weights' gradients": ("W", "cyan"),
    "update": ("U", "magenta"),
    "idle": ("·", "dim"),
}


def print_figures(console: Console, plan: Plan, profile: Profile) -> None:
    _print_memory(console, plan)
    _print_saved(console, plan)
    _print_timeline(console, plan, _passes(profile) if plan["training"] else _lanes(profile))
    _print_sources(console, plan)
    trust = plan["trust"]
    console.print(
        (plain("trust: ", "bold cyan") if trust["checked"] else plain("unchecked: ", "bold yellow"))
        + plain(trust["message"])
    )


def _bar(kinds: list[str]) -> Text:
    return Text.assemble(*(MARKS[kind] for kind in kinds))


def _legend(entries: dict[str, str]) -> Text:
    return Text("  ").join(Text.assemble(MARKS[kind], f" {kind} {amount}".rstrip()) for kind, amount in entries.items())


def _print_memory(console: Console, plan: Plan) -> None:
    """The bar is as long as the device's memory, or as what the plan needs. Whatever takes any has a cell."""
    totals, hardware = plan["totals"], plan["hardware"]
    capacity, fits = hardware["memory_bytes"], totals["fits"]
    kinds = cast(dict[str, float], totals["memory"]) | {"reserve": hardware["reserve_bytes"]}
    kinds["free"] = capacity - sum(kinds.values())
    kinds = {kind: amount for kind, amount in kinds.items() if amount > 0}
    cell = sum(kinds.values()) / WIDTH
    widths = {kind: max(round(amount / cell), 1) for kind, amount in kinds.items()}
    widths[max(widths, key=widths.__getitem__)] += WIDTH - sum(widths.values())
    cells = [kind for kind, width in widths.items() for _ in range(width)]
    limit = WIDTH if fits else min(int(capacity / cell), WIDTH - 1)
    verdict = f"It {'fits' if fits else 'does NOT fit'} in a device's {format_capacity(capacity)}."
    console.print(verdict, style="bold" if fits else "bold red")
    console.print(_bar(cells[:limit]) + plain("|", "bold red") + _bar(cells[limit:]))
    console.print(_legend({kind: format_bytes(amount) for kind, amount in kinds.items()}), end="\n\n")


def _print_saved(console: Console, plan: Plan) -> None:
    saved = plan["training"]["saved"][:SAVED_ROWS] if plan["training"] else []
    names = (f"{row['family']} ×{row['count']}" if row["count"] > 1 else row["tensor"] for row in saved)
    if rows := [(name, format_bytes(row["bytes"])) for name, row in zip(names, saved, strict=True)]:
        print_table(console, ("Saved for the backward pass", "For each microbatch"), rows)


def _lanes(profile: Profile) -> Lanes:
    lanes: Lanes = defaultdict(list)
    for step in profile["steps"]:
        border = step["end"] - step["exposed_seconds"]
        first = "kernels" if step["kind"] == "op" else "hidden communication"
        lanes[step["stage"], step["lane"]] += (
            (first, step["start"], border),
            ("exposed communication", border, step["end"]),
        )
    return lanes


def _passes(profile: Profile) -> Lanes:
    lanes: Lanes = defaultdict(list)
    for each in profile["passes"]:
        kind = "weights' gradients" if each["kind"] == "weights" else each["kind"]
        lanes[each["stage"], "passes"].append((kind, each["start"], each["end"]))
    return lanes


def _print_timeline(console: Console, plan: Plan, lanes: Lanes) -> None:
    seconds = plan["totals"]["seconds"]
    if not seconds:
        return
    stages = sorted({stage for stage, _ in lanes})
    shown = stages[:: -(-len(stages) // MAX_STAGES)]
    rows = {
        f"stage {stage} " * (len(stages) > 1) + lane: _cells(lanes[stage, lane], seconds / WIDTH)
        for stage, lane in sorted(lanes)
        if stage in shown
    }
    console.print(f"One step takes {_time(plan)}.", style="bold")
    for name, cells in rows.items():
        console.print(plain(name.ljust(max(map(len, rows)) + 1)) + _bar(cells))
    used = {kind for cells in rows.values() for kind in cells}
    console.print(_legend({kind: "" for kind in MARKS if kind in used}))
    some = f" These are {len(shown)} of the {len(stages)} stages." if shown != stages else ""
    console.print(f"Each character is {format_seconds(seconds / WIDTH)}, and a lane has each in its true share.{some}")


def _cells(spans: list[Span], cell: float) -> list[str]:
    """A layer is often shorter than a cell. So each cell shows the kind that is owed most, as in dithering."""
    times = [defaultdict[str, float](float) for _ in range(WIDTH)]
    for kind, start, end in spans:
        for index in range(max(int(start / cell), 0), min(math.ceil(end / cell), WIDTH)):
            times[index][kind] += min(end, (index + 1) * cell) - max(start, index * cell)
    owed, cells = dict[str, float](), []
    for time in times:
        for kind, seconds in {**time, "idle": cell - sum(time.values())}.items():
            owed[kind] = owed.get(kind, 0) + seconds
        cells.append(max(owed, key=owed.__getitem__))
        owed[cells[-1]] -= cell
    return cells


def _time(plan: Plan) -> str:
    time = format_seconds(plan["totals"]["seconds"])
    return f"at least {time}" if plan["unpriced"] else time


def _print_sources(console: Console, plan: Plan) -> None:
    totals, sources, tokens = plan["totals"], plan["sources"], plan["totals"]["tokens_per_second"]
    rows = [
        ("Time", _time(plan), sources["seconds"]),
        (
            "Exposed",
            format_seconds(totals["exposed_seconds"]),
            totals["exposed_seconds"] and sources["exposed_seconds"],
        ),
        ("Bubble", format_share(totals["bubble"]), totals["bubble"] and sources["bubble"]),
        ("Tokens/s", f"{tokens or 0:,.0f}", sources["tokens_per_second"]),
        ("MFU", format_share(totals["mfu"]), sources["mfu"]),
        ("Arithmetic", format_decimal(totals["flops"], "FLOP"), sources["flops"]),
        ("Sent", byte_size(totals["sent_bytes"]), sources["sent_bytes"]),
        ("Weights", byte_size(totals["weight_bytes"]), sources["weight_bytes"]),
        ("Peak memory", byte_size(totals["peak_bytes"]), sources["peak_bytes"]),
        ("Fits", "yes" if totals["fits"] else "NO", sources["fits"]),
    ]
    headers = ("Total", f"On {plan['hardware']['name']}", "Where it comes from")
    print_table(console, headers, [(name, figure, str(source)) for name, figure, source in rows if source])
