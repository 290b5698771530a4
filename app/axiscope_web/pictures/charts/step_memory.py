"""Memory per device through a whole training step, by kind, with the microbatches that are in flight."""

from collections import defaultdict
from itertools import accumulate
from typing import NamedTuple

from plotly import graph_objects

from axiscope.documents.plans import MemoryCurve, Plan, Profile, Training
from axiscope.system.wording import BYTE_UNITS, TIME_UNITS, format_bytes, unit_for
from axiscope_web.pictures.charts.figures import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    Json,
    figure,
    hover_text,
    pick,
    pick_steps,
    step_label,
)
from axiscope_web.pictures.charts.memory import TITLE, backdrop, device_names, limit_traces, scales_of, verdict_of
from axiscope_web.pictures.charts.passes import Segment, pass_name, segments_of

KINDS = {"weights": BLUE, "gradients": GREEN, "optimizer": PURPLE, "activations": ORANGE}
OTHER_DASHES = ("solid", "dash", "dot")
MAX_POINTS = 1200  # of one curve. A point is the fullest moment of its stretch of time


class _Point(NamedTuple):
    time: float
    bytes: int
    step: int
    done: int  # the number of its pass


def step_memory_chart(plan: Plan, profile: Profile, training: Training) -> Json:
    """The fullest device is a stack of the kinds. Those of other stages have a line each."""
    steps, end = profile["steps"], plan["totals"]["seconds"]
    if not steps or not end:
        return figure([], {}, title=TITLE, summary="Nothing in this program takes a known time.", rows=[])
    (fullest, points), *others = _stage_curves(plan, profile)
    peak = max(points, key=lambda point: point.bytes)
    size, unit = unit_for(peak.bytes, 1024, BYTE_UNITS)
    time_size, time_unit = unit_for(end * 1e9, 1000, TIME_UNITS)

    def times(own: list[_Point]) -> list[float]:
        return [point.time * 1e9 / time_size for point in own]

    held = [_by_kind(fullest, point) for point in points]
    tops = zip(*(accumulate(kinds.values()) for kinds in held), strict=True)
    traces: list[graph_objects.Scatter] = []
    for (kind, colour), top in zip(KINDS.items(), tops, strict=True):
        if kind == "activations" or any(kinds[kind] for kinds in held):
            look = {"line": {"color": colour, "width": 1, "shape": "hv"}, "fillcolor": f"{colour}66"}
            traces.append(
                backdrop(kind, times(points), list(top), size, fill="tonexty" if traces else "tozeroy", **look)
            )
    traces[-1].update(
        customdata=[pick_steps(plan, steps[point.step]) for point in points],
        hoverinfo="text",
        hovertext=[
            hover_text(
                steps[point.step]["tensor"],
                f"in {pass_name(profile['passes'][point.done])}",
                f"{format_bytes(point.bytes)} in all",
                *(f"{format_bytes(amount)} {kind}" for kind, amount in kinds.items() if amount),
            )
            for point, kinds in zip(points, held, strict=True)
        ],
    )
    # The emptiest stage and some between say more than the next fullest would.
    shown = others[:: -max(1, -(-len(others) // len(OTHER_DASHES)))][::-1]
    for (curve, own), dash in zip(shown, OTHER_DASHES, strict=False):
        line = {"color": GREY, "width": 1.2, "shape": "hv", "dash": dash}
        name = f"total on {device_names(curve['devices'])}"
        traces.append(backdrop(name, times(own), [point.bytes for point in own], size, line=line))
    ends = [0, end * 1e9 / time_size]
    traces += limit_traces(plan, ends, size)

    ranges, scale = scales_of(plan, min(point.bytes for point in points), peak.bytes, size)
    place = f"{step_label(steps[peak.step])}, in {pass_name(profile['passes'][peak.done])}"
    summary = f"{verdict_of(plan, place)} The stack is that of {device_names(fullest['devices'])}."
    if len(shown) < len(others):
        summary += f" The lines are {len(shown)} of the {len(others)} other stages."
    layout = {
        "height": 360,
        "xaxis": {"range": ends, "showgrid": False, "title": {"text": f"{time_unit} since the step began"}},
        "yaxis": {"range": ranges[scale], "title": {"text": unit}},
        "hoverdistance": 60,
    }
    rows = [
        pick(saved["tensor"])
        | {
            "label": f"{saved['family']} ×{saved['count']}" if saved["count"] > 1 else saved["tensor"],
            "value": format_bytes(saved["bytes"]),
        }
        for saved in training["saved"]
    ]
    words = {"summary": summary, "rows_title": "The largest saved activations, for one microbatch on that device"}
    return figure(traces, layout, title=TITLE, rows=rows, ranges=ranges, scale=scale, **words)


def _by_kind(curve: MemoryCurve, point: _Point) -> dict[str, int]:
    lasting = {
        "weights": curve["weights"][point.step],
        "gradients": curve["gradients"][point.step],
        "optimizer": curve["optimizer"][point.step],
    }
    return lasting | {"activations": point.bytes - sum(lasting.values())}


def _stage_curves(plan: Plan, profile: Profile) -> list[tuple[MemoryCurve, list[_Point]]]:
    """That of each stage's fullest device, and the fullest stage first."""
    meshes = {
        plan["tensors"][step["tensor"]]["mesh"]: step["stage"] for step in profile["steps"] if step["kind"] == "op"
    }
    stage_of = {device: stage for mesh, stage in meshes.items() for device in plan["meshes"][mesh]["devices"]}
    peaks = {cost["device"]: cost["peak_bytes"] for cost in plan["per_device"]}
    fullest: dict[int, MemoryCurve] = {}
    for curve in sorted(profile["memory"], key=lambda curve: -peaks[curve["devices"][0]]):
        fullest.setdefault(stage_of.get(curve["devices"][0], -1), curve)
    segments: dict[int, list[Segment]] = defaultdict(list)
    for segment in segments_of(profile):
        segments[segment.passes[0]["stage"]].append(segment)
    end = plan["totals"]["seconds"]
    return [(curve, _points(profile, curve, segments[stage], end)) for stage, curve in fullest.items()]


def _points(profile: Profile, curve: MemoryCurve, segments: list[Segment], end: float) -> list[_Point]:
    numbers = {id(done): number for number, done in enumerate(profile["passes"])}
    points = []
    for segment in segments:
        once = _thinned(_first_pass(profile, curve, segment), end)
        for done in segment.passes:
            number, delay = numbers[id(done)], segment.delay(done)
            points += [_Point(it.time + delay, it.bytes + curve["others"][number], it.step, number) for it in once]
    peak = _peak(profile, curve)
    if all(point.bytes < peak.bytes for point in points):  # it comes with what another stage sends
        points.append(peak)
    points = _thinned(sorted(points, key=lambda point: point.time), end)
    return [points[0]._replace(time=0), *points, points[-1]._replace(time=end)]


def _first_pass(profile: Profile, curve: MemoryCurve, segment: Segment) -> list[_Point]:
    """Without other microbatches. An exchange may go on beside the kernels, so only those move the clock."""
    clock, points = segment.passes[0]["start"], []
    for number in segment.steps:
        step = profile["steps"][number]
        is_kernel = step["lane"] == "compute"
        points.append(_Point(max(clock, step["start"]) if is_kernel else clock, curve["bytes"][number], number, 0))
        clock = step["end"] if is_kernel else clock
    return points


def _peak(profile: Profile, curve: MemoryCurve) -> _Point:
    """Of all passes, on any stage."""
    ranges = {(done["steps"][0], done["steps"][1]) for done in profile["passes"]}
    highest = {ends: max(range(*ends), key=curve["bytes"].__getitem__) for ends in ranges if ends[0] < ends[1]}
    return max(
        (
            _Point(done["end"], curve["bytes"][step] + curve["others"][number], step, number)
            for number, done in enumerate(profile["passes"])
            if (step := highest.get((done["steps"][0], done["steps"][1]))) is not None
        ),
        key=lambda point: point.bytes,
    )


def _thinned(points: list[_Point], end: float) -> list[_Point]:
    """The fullest of each short stretch of time, so that no peak is lost."""
    fullest: dict[int, _Point] = {}
    for point in points:
        stretch = int(point.time / end * MAX_POINTS)
        if stretch not in fullest or point.bytes > fullest[stretch].bytes:
            fullest[stretch] = point
    return list(fullest.values())
