"""Finds how to run a language model on so many devices. Every figure that it reports comes from a whole plan."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

from axiscope.api.layout_space import LayoutSpace, Planned
from axiscope.api.searching import require
from axiscope.documents.layouts import FoundLayout, LayoutsReport
from axiscope.errors import AxiscopeError
from axiscope.ir.mesh import MAX_DEVICES
from axiscope.search.layouts.serving import Goal
from axiscope.search.layouts.wording import why_first, why_slower
from axiscope.system.collector import paused_collector
from axiscope.system.wording import count, format_bytes, format_seconds

MOST_ROWS = 8
MOST_COUNTS = 32  # of devices, tried between one that is too few and one that is enough
OnReport = Callable[[LayoutsReport], None]


def layouts(
    request: Mapping[str, Any],
    devices: int,
    *,
    first_token_seconds: float | None = None,
    token_seconds: float | None = None,
    framework: str | None = None,
    progress: OnReport | None = None,
) -> list[FoundLayout]:
    """A language model's layouts on `devices` that fit, with the most tokens a second first.

    Training keeps the request's batch, and serving chooses one within the limits on time. With a `framework`, only
    layouts that it runs are tried. `progress` is given the report so far. If there is none, the error says why.
    """
    report = find_layouts(request, devices, first_token_seconds, token_seconds, framework, progress)
    if report["refusal"]:
        raise AxiscopeError(report["refusal"])
    return report["layouts"]


@paused_collector()
def find_layouts(
    request: Mapping[str, Any],
    devices: int,
    first_token_seconds: float | None = None,
    token_seconds: float | None = None,
    framework: str | None = None,
    progress: OnReport | None = None,
) -> LayoutsReport:
    """The report of `layouts`."""
    start = time.monotonic()
    require("devices", devices, Integral, MAX_DEVICES, f"a whole number from 1 to {MAX_DEVICES:,}")
    limits = {"first_token_seconds": first_token_seconds, "token_seconds": token_seconds}
    for name, limit in limits.items():
        if limit is not None:
            require(name, limit, Real, 1e9, "a positive number of seconds")
    space, found = LayoutSpace(request, framework), list[Planned]()
    goal, devices = space.goal(first_token_seconds, token_seconds), int(devices)
    space.refuse_unusable(devices, goal)

    def tell(share: float, stage: str, refusal: str | None = None, fewest: int | None = None) -> LayoutsReport:
        report: LayoutsReport = {
            "finished": share == 1,
            "progress": share,
            "stage": stage,
            "seconds": time.monotonic() - start,
            "devices": devices,
            "memory_limit": space.room,
            "layouts": _rows(found),
            "refusal": refusal,
            "fewest_devices": fewest,
            "notes": space.notes,
        }
        if progress:
            progress(report)
        return report

    tell(0, "Ruling layouts out")
    for share in space.search(devices, goal, found):
        tell(min(share, 0.95), "Planning the likeliest layouts")
    if found:
        return tell(1, "Done")
    tell(0.5, "Looking for what would do")
    if refusal := _unmet_limit(space, devices, goal):
        return tell(1, "Done", refusal)
    fewest = _fewest_devices(space, devices, Goal(goal.batch, is_latency=True))
    problem = f"No layout{space.of_framework} fits on {count(devices, 'device')} of {format_bytes(space.room)} each."
    if fewest:
        return tell(1, "Done", f"{problem} The fewest devices on which one does is {fewest:,}.", fewest)
    return tell(1, "Done", f"{problem} Nor did any larger count that was tried. Shorten the sequences.")


def _rows(found: list[Planned]) -> list[FoundLayout]:
    """The best of each kind."""
    best: dict[tuple[int, ...], Planned] = {}
    for each in sorted(found, key=lambda each: (each.cost, each.totals["peak_bytes"])):
        best.setdefault(each.candidate.kin, each)
    rows = list(best.values())[:MOST_ROWS]
    return [
        {
            "request": row.request,
            "totals": row.totals,
            "first_token_seconds": row.first_token_seconds,
            "why": why_first(row.spending) if row is rows[0] else why_slower(row.spending, rows[0].spending),
        }
        for row in rows
    ]


def _first(space: LayoutSpace, devices: int, goal: Goal) -> Planned | None:
    found: list[Planned] = []
    return next((found[0] for _ in space.search(devices, goal, found) if found), None)


def _unmet_limit(space: LayoutSpace, devices: int, goal: Goal) -> str | None:
    """If some layout fits, it is the limits on time that ruled all of them out."""
    if min(goal.step_seconds, goal.prompt_seconds) == math.inf:
        return None
    found: list[Planned] = []
    for _ in space.search(devices, Goal(goal.batch, is_latency=True), found):
        pass
    if not found:
        return None
    fastest = min(found, key=lambda each: each.cost)
    step, prompt = format_seconds(fastest.cost), fastest.first_token_seconds
    takes = (
        f"{step} for the first token"
        if prompt is None
        else f"{step} a token, and {format_seconds(prompt)} for the first"
    )
    return (
        f"No layout{space.of_framework} on {count(devices, 'device')} meets the limits on time. The one with the "
        f"shortest step, {fastest.candidate.name}, takes {takes}."
    )


def _fewest_devices(space: LayoutSpace, devices: int, goal: Goal) -> int | None:
    """Doubles the count until a layout fits, and then tries those below it, in whole nodes once there are several."""
    node = space.request.profile.devices_per_node

    def fits(number: int) -> bool:
        with suppress(AxiscopeError):
            return _first(space, number, goal) is not None
        return False

    def between(stop: int) -> Iterator[int]:
        start = max(stop // 2, devices) + 1
        step = 1 if stop <= node else node * math.ceil(stop / 2 / node / MOST_COUNTS)
        return iter(range(-(-start // step) * step, stop, step))

    doubled = (1 << power for power in range(devices.bit_length(), MAX_DEVICES.bit_length()))
    enough = next(filter(fits, doubled), None)
    return enough and next(filter(fits, between(enough)), enough)
