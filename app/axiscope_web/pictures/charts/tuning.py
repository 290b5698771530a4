"""Measured charts of a tuning report: the best so far by trial, and the roofline before and after."""

import math

from plotly import graph_objects

from axiscope.documents.searches import Best, TunedKernel, TuningReport
from axiscope.prediction.hardware import PROFILES
from axiscope.system.wording import count, format_bytes, format_decimal, format_seconds
from axiscope_web.pictures.charts.figures import BLUE, GREY, ORANGE, Json, figure, hover_text
from axiscope_web.pictures.charts.roofline import log_axis

BEST_TITLE, ROOFLINE_TITLE = "Best so far", "Roofline, before and after"
NOTHING = "No kernel has been measured."
MAX_MARKS = 1000
SLOWEST_SHOWN = 1 / 8
HEIGHT = 230
DIMMED = {"marker": {"opacity": 0.4}}


def best_so_far_chart(report: TuningReport) -> Json:
    """Speeds are multiples of the default schedule's, so that all kernels and their sum share one axis."""
    before = report["before_seconds"]
    if not before:
        return figure([], {}, title=BEST_TITLE, summary=NOTHING, rows=[])
    trials = [
        (number, kernel, seconds)
        for kernel in report["kernels"]
        for number, seconds in zip(kernel["trial_numbers"], kernel["trial_seconds"], strict=True)
        if seconds
    ]
    stride = math.ceil(len(trials) / MAX_MARKS) or 1
    shown = sorted(trials, key=lambda trial: trial[0])[::stride]
    speeds = [_seconds(kernel, "before") / seconds for _, kernel, seconds in shown]
    steps: list[Best] = [*report["best_so_far"], {"trial": report["trials"], "seconds": report["after_seconds"]}]
    best = [before / step["seconds"] for step in steps]
    candidates = graph_objects.Scatter(
        x=[number for number, _, _ in shown],
        y=[max(speed, SLOWEST_SHOWN) for speed in speeds],
        name="a candidate",
        mode="markers",
        marker={"color": ORANGE, "size": 7 if len(shown) < 200 else 5, "opacity": 0.85},
        unselected=DIMMED,
        customdata=[_pick(kernel) for _, kernel, _ in shown],
        hoverinfo="text",
        hovertext=[
            hover_text(kernel["name"], f"trial {number:,}: {format_seconds(seconds)}", f"{speed:.2f}× the default")
            for (number, kernel, seconds), speed in zip(shown, speeds, strict=True)
        ],
    )
    confirmed = graph_objects.Scatter(
        x=[step["trial"] for step in steps],
        y=best,
        name="all kernels, confirmed",
        mode="lines",
        line={"color": BLUE, "width": 2.5, "shape": "hv"},
        hoverinfo="text",
        hovertext=[hover_text(f"After trial {step['trial']:,}", format_seconds(step["seconds"])) for step in steps],
    )
    last = report["trials"] if report["finished"] else report["budget"]
    # A budget that may never be spent must not squeeze the trials into a corner.
    last = max(min(last, max(2 * report["trials"], 64)), 4)
    layout = {
        "height": HEIGHT,
        "xaxis": {"title": {"text": "trial"}, "range": [-0.01 * last, 1.02 * last], "tickformat": ",d", "nticks": 5},
        "yaxis": _speed_axis(max(min(1, *speeds, *best), SLOWEST_SHOWN), max(1, *speeds, *best)),
    }
    summary = "A mark is one short race against its kernel's default. The line moves once longer races confirm a win."
    if any(speed < SLOWEST_SHOWN for speed in speeds):
        summary += f" Anything slower than {SLOWEST_SHOWN:g}× is drawn on that line."
    if stride > 1:
        summary += f" One mark in {stride:,} is drawn."
    return figure([candidates, confirmed], layout, title=BEST_TITLE, summary=summary, rows=[])


def tuned_roofline_chart(report: TuningReport, cores: int) -> Json:
    """`cores` is how many the CPU's kernels ran on. The roof is nominal, and only a CPU has one."""
    kernels = [kernel for kernel in report["kernels"] if kernel["before_seconds"] and kernel["flops"]]
    if not kernels:
        return figure([], {}, title=ROOFLINE_TITLE, summary=NOTHING, rows=[])
    tuned = [kernel for kernel in kernels if kernel["trace"] is not None]
    peak, bandwidth = cores * PROFILES["host"].flops, cores * PROFILES["host"].memory_bandwidth
    has_roof = any(kernel["target"] == "llvm" for kernel in kernels)
    across = [*map(_intensity, kernels), *[peak / bandwidth] * has_roof]
    roof = [min(across) / 3, peak / bandwidth, max(across) * 4]
    heights = [min(peak, intensity * bandwidth) for intensity in roof]
    speeds = [_speed(kernel, when) for kernel in kernels for when in ("before", "after")]
    line = {"mode": "lines", "hoverinfo": "skip"}
    traces = [
        graph_objects.Scatter(
            x=[each for kernel in tuned for each in (_intensity(kernel), _intensity(kernel), None)],
            y=[each for kernel in tuned for each in (_speed(kernel, "before"), _speed(kernel, "after"), None)],
            line={"color": BLUE, "width": 1},
            showlegend=False,
            **line,
        ),
        _marks(kernels, "before", {"color": ORANGE, "symbol": "circle", "size": 14}),
        _marks(tuned, "after", {"color": BLUE, "symbol": "diamond", "size": 9}),
    ]
    summary = "The marks are measured."
    if has_roof:
        traces.append(graph_objects.Scatter(x=roof, y=heights, name="nominal roof", line={"color": GREY}, **line))
        speeds += heights
        summary += (
            f" The roof is not: it is the host profile's nominal figure per core times {count(cores, 'core')}, "
            f"{format_decimal(peak, 'FLOP/s')} and {format_decimal(bandwidth, 'B/s')}. A kernel can pass it."
        )
    if any(kernel["target"] != "llvm" for kernel in kernels):
        summary += " No roof is drawn for a GPU."
    layout = {
        "height": HEIGHT,
        "xaxis": log_axis("FLOP per byte of operands and result", roof[0], roof[-1], ""),
        "yaxis": log_axis("FLOP/s, measured", min(speeds) / 3.2, max(speeds) * 3.2, "SI"),
    }
    return figure(traces, layout, title=ROOFLINE_TITLE, summary=summary, rows=[])


def _speed_axis(low: float, high: float) -> Json:
    low, high = min(low / 1.12, 0.8), max(high * 1.12, 1.6)
    ticks = [2.0**power for power in range(-3, 12)] + ([0.75, 1.5] if high / low < 8 else [])
    return {
        "type": "log",
        "title": {"text": "speed against the default"},
        "range": [math.log10(low), math.log10(high)],
        "tickvals": ticks,
        "ticktext": [f"{tick:g}×" for tick in ticks],
    }


def _marks(kernels: list[TunedKernel], when: str, marker: Json) -> graph_objects.Scatter:
    return graph_objects.Scatter(
        x=[_intensity(kernel) for kernel in kernels],
        y=[_speed(kernel, when) for kernel in kernels],
        name=when,
        mode="markers",
        marker=marker,
        unselected=DIMMED,
        customdata=[_pick(kernel) for kernel in kernels],
        hoverinfo="text",
        hovertext=[
            hover_text(
                kernel["name"],
                f"{format_decimal(kernel['flops'], 'FLOP')} on {format_bytes(kernel['bytes'])}",
                f"{when}: {format_seconds(_seconds(kernel, when))}",
                format_decimal(_speed(kernel, when), "FLOP/s"),
            )
            for kernel in kernels
        ],
    )


def _pick(kernel: TunedKernel) -> Json:
    return {"kernel": kernel["name"]}


def _intensity(kernel: TunedKernel) -> float:
    return float(kernel["flops"] / kernel["bytes"])


def _speed(kernel: TunedKernel, when: str) -> float:
    return kernel["flops"] / _seconds(kernel, when)


def _seconds(kernel: TunedKernel, when: str) -> float:
    """Only measured kernels are drawn."""
    return kernel["before_seconds" if when == "before" else "after_seconds"] or math.nan
