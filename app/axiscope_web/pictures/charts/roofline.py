"""Each fused kernel's predicted speed against its arithmetic per byte, under the hardware's roof."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from plotly import graph_objects

from axiscope.documents.plans import Plan, Profile, StepCost
from axiscope.prediction.hardware import title_of
from axiscope.system.wording import format_bytes, format_decimal, format_seconds, format_share
from axiscope_web.pictures.charts.figures import (
    BLUE,
    GREY,
    ORANGE,
    SKY,
    Json,
    escape,
    figure,
    hover_text,
    pick_steps,
)
from axiscope_web.pictures.charts.passes import repeats_of

TITLE = "Roofline"
SERIES = {
    "matmul": ("matmuls", BLUE, "diamond"),
    "attention": ("attention", SKY, "square"),
    "other": ("other kernels", ORANGE, "circle"),
}
MAX_POINTS = 1000


@dataclass
class _Point:
    steps: list[StepCost] = field(default_factory=list)
    seconds: float = 0.0  # of all of them, in every microbatch


def roofline_chart(plan: Plan, profile: Profile) -> Json:
    """Kernels of one kind with equal work share a point, whose area follows their time."""
    equal: dict[tuple[str, float, float], _Point] = defaultdict(_Point)
    for step, times in zip(profile["steps"], repeats_of(profile), strict=True):
        if step["kind"] == "op" and step["flops"] and step["bytes"] and step["seconds"]:
            point = equal[step["work"], step["flops"], step["bytes"]]
            point.steps.append(step)
            point.seconds += times * step["seconds"]
    if not equal:
        return figure(
            [], {}, title=TITLE, summary=f"The program does no {'known ' * bool(plan['unpriced'])}arithmetic.", rows=[]
        )
    ranked = sorted(equal.values(), key=lambda point: -point.seconds)
    points, hardware = ranked[:MAX_POINTS], plan["hardware"]
    peak, bandwidth = hardware["flops"], hardware["memory_bandwidth"]
    ridge = peak / bandwidth
    intensities = [_intensity(point) for point in points]
    roof = [min(*intensities, ridge) / 3, ridge, max(*intensities, ridge) * 4]
    roof_name = (
        f"{title_of(plan['hardware']['name'])}: {format_decimal(bandwidth, 'B/s')}, {format_decimal(peak, 'FLOP/s')}"
    )
    traces = [
        graph_objects.Scatter(
            x=roof,
            y=[min(peak, intensity * bandwidth) for intensity in roof],
            name=escape(roof_name),
            mode="lines",
            line={"color": GREY, "width": 2},
            hoverinfo="skip",
        )
    ]
    kernels = (plan["tensors"][point.steps[0]["tensor"]] for point in points if point.steps[0]["work"] != "other")
    if hardware["float32_speed"] != 1 and any(tensor["dtype"] == "float32" for tensor in kernels):
        lower = peak * hardware["float32_speed"]
        traces.append(
            graph_objects.Scatter(
                x=[lower / bandwidth, roof[-1]],
                y=[lower, lower],
                name=f"float32: {format_decimal(lower, 'FLOP/s')}",
                mode="lines",
                line={"color": GREY, "width": 1.5, "dash": "dot"},
                hoverinfo="skip",
            )
        )
    for work, (name, colour, symbol) in SERIES.items():
        if members := [point for point in points if point.steps[0]["work"] == work]:
            sizes = [7 + 13 * math.sqrt(point.seconds / points[0].seconds) for point in members]
            traces.append(
                graph_objects.Scatter(
                    x=[_intensity(point) for point in members],
                    y=[_speed(point) for point in members],
                    name=name,
                    mode="markers",
                    marker={"color": colour, "symbol": symbol, "size": sizes, "opacity": 0.85},
                    customdata=[pick_steps(plan, point.steps[0], point.steps[1:]) for point in members],
                    hoverinfo="text",
                    hovertext=[_describe(point) for point in members],
                )
            )
    slowest = min(roof[0] * bandwidth, *map(_speed, points))
    layout = {
        "height": 300,
        "legend": {"itemsizing": "constant"},
        "xaxis": log_axis("FLOP per byte of memory traffic", roof[0], roof[-1], ""),
        "yaxis": log_axis("FLOP/s, predicted", slowest / 2, peak * 2.5, "SI"),
    }
    total = sum(point.seconds for point in ranked)
    left = sum(point.seconds for point in ranked if _intensity(point) < ridge) / total
    summary = (
        f"Of the {format_seconds(total)} predicted for kernels, {format_share(left)} goes to those with under "
        f"{ridge:,.3g} FLOP per byte, where memory sets the roof. A larger mark takes more time."
    )
    if plan["training"]:
        summary += " The times are those of all the stages and microbatches of a step."
    if least := max(hardware["kernel_seconds"], hardware["launch_seconds"]):
        summary += f" No kernel takes under {format_seconds(least)}."
    if plan["unpriced"]:
        summary += f" Ops of unknown cost are left out: {', '.join(plan['unpriced'][:8])}."
    if len(ranked) > len(points):
        summary += f" These are the {len(points):,} slowest of {len(ranked):,} different kernels."
    rows = [
        pick_steps(plan, point.steps[0]) | {"label": _label(point), "value": format_seconds(point.seconds)}
        for point in points
    ]
    return figure(traces, layout, title=TITLE, summary=summary, rows=rows)


def log_axis(title: str, low: float, high: float, prefixes: str) -> Json:
    powers = range(math.ceil(math.log10(low)), math.floor(math.log10(high)) + 1)
    ticks = [10.0**power for power in powers]
    labels = [format_decimal(tick, "") if prefixes else f"{tick:,.10g}" for tick in ticks]
    span = [math.log10(low), math.log10(high)]
    return {"type": "log", "title": {"text": title}, "range": span, "tickvals": ticks, "ticktext": labels}


def _intensity(point: _Point) -> float:
    return float(point.steps[0]["flops"] / point.steps[0]["bytes"])


def _speed(point: _Point) -> float:
    return float(point.steps[0]["flops"] / point.steps[0]["seconds"])


def _label(point: _Point) -> str:
    return str(point.steps[0]["tensor"]) + (f" and {len(point.steps) - 1:,} like it" if point.steps[1:] else "")


def _describe(point: _Point) -> str:
    step = point.steps[0]
    work = f"{format_decimal(step['flops'], 'FLOP')} on {format_bytes(step['bytes'])}"
    time = format_seconds(step["seconds"]) + (" each" if point.steps[1:] else "")
    speed = f"{time}, at {format_decimal(_speed(point), 'FLOP/s')}"
    return hover_text(step["tensor"], f"and {len(point.steps) - 1:,} like it" if point.steps[1:] else "", work, speed)
