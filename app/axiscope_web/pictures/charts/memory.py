"""Memory per device over the program, by kind, against the hardware's capacity."""

from itertools import groupby
from operator import add

from plotly import graph_objects

from axiscope.documents.plans import Plan, Profile, StepCost
from axiscope.system.wording import BYTE_UNITS, count, format_bytes, format_capacity, shorten, unit_for
from axiscope_web.pictures.charts.figures import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    SKY,
    VERMILLION,
    Json,
    escape,
    exchange_name,
    figure,
    hover_text,
    pick_steps,
    place_ticks,
    step_label,
)

TITLE = "Memory per device"
CURVE_COLOURS = (ORANGE, GREEN, PURPLE, GREY)
NAMED_STEPS = 16


def memory_chart(plan: Plan, profile: Profile) -> Json:
    """The fullest device is a stack of weights, any cache and activations. Others that differ have a line each."""
    steps = profile["steps"]
    if not steps:
        return figure([], {}, title=TITLE, summary="The program computes nothing.", rows=[])
    curves = sorted(profile["memory"], key=lambda curve: -max(curve["bytes"]))
    shown, fullest, weights = curves[: len(CURVE_COLOURS)], curves[0]["bytes"], curves[0]["weights"]
    peak = max(fullest)
    size, unit = unit_for(peak, 1024, BYTE_UNITS)
    picks, labels = [pick_steps(plan, step) for step in steps], [step_label(step) for step in steps]
    margin = max(0.3, len(steps) / 100)
    ends, width = [1 - margin, len(steps) + margin], 2 if len(steps) < 500 else 1

    floor = {"line": {"color": BLUE, "width": width, "shape": "hvh"}, "fill": "tozeroy", "fillcolor": f"{BLUE}55"}
    traces = [backdrop("weights", list(range(1, len(steps) + 1)), weights, size, **floor)]
    if any(cache := curves[0]["cache"]):
        band = {"line": {"color": SKY, "width": width, "shape": "hvh"}, "fill": "tonexty", "fillcolor": f"{SKY}55"}
        traces.append(backdrop("cache", list(range(1, len(steps) + 1)), [*map(add, weights, cache)], size, **band))
    traces += [
        graph_objects.Scatter(
            x0=1,
            y=[amount / size for amount in curve["bytes"]],
            name=f"{'activations' if curve is shown[0] else 'total'} on {devices}",
            mode="lines+markers" if len(steps) <= 4 * NAMED_STEPS else "lines",
            line={"color": colour, "width": width, "shape": "hvh"},
            fill="tonexty" if curve is shown[0] else "none",
            fillcolor=f"{colour}55",
            customdata=picks,
            hoverinfo="text",
            hovertext=[
                hover_text(
                    step["tensor"],
                    exchange_name(step),
                    f"{format_bytes(amount)} on {devices}",
                    f"{format_bytes(held)} weights, {format_bytes(amount - held - cached)} activations",
                    f"{format_bytes(cached)} cache" if cached else "",
                )
                for step, amount, held, cached in zip(
                    steps, curve["bytes"], curve["weights"], curve["cache"], strict=True
                )
            ],
        )
        for curve, colour in zip(shown, CURVE_COLOURS, strict=False)
        for devices in [device_names(curve["devices"])]
    ]
    traces += limit_traces(plan, ends, size)

    lowest = min(min(weights) or peak, *(min(curve["bytes"]) for curve in shown))
    ranges, scale = scales_of(plan, lowest, peak, size)
    summary = verdict_of(plan, labels[fullest.index(peak)])
    if len(curves) > len(shown):
        summary += f" These are the {len(shown)} fullest of {len(curves)} different curves."
    highest = sorted(range(len(steps)), key=lambda index: -fullest[index])
    layout = {
        "height": 280,
        "xaxis": {"range": ends, "showgrid": False, **_ticks(plan, steps)},
        "yaxis": {"range": ranges[scale], "title": {"text": unit}},
        "hoverdistance": 60,
    }
    rows = [picks[index] | {"label": labels[index], "value": format_bytes(fullest[index])} for index in highest]
    return figure(traces, layout, title=TITLE, summary=summary, rows=rows, ranges=ranges, scale=scale)


def verdict_of(plan: Plan, peak_place: str) -> str:
    fits = "fits" if plan["totals"]["fits"] else "does not fit"
    return f"This plan {fits}. {plan['sources']['fits']} That peak is at {peak_place}."


def backdrop(name: str, x: list[float], amounts: list[int], size: float, **look: object) -> graph_objects.Scatter:
    y = [amount / size for amount in amounts]
    return graph_objects.Scatter(x=x, y=y, name=escape(name), mode="lines", hoverinfo="skip", **look)


def limit_traces(plan: Plan, ends: list[float], size: float) -> list[graph_objects.Scatter]:
    """The device's capacity, and the part of it that the runtime keeps."""
    capacity, reserve = plan["hardware"]["memory_bytes"], plan["hardware"]["reserve_bytes"]
    dashed = {"color": VERMILLION, "dash": "dash", "width": 1.5}
    line = backdrop(f"capacity, {format_capacity(capacity)}", ends, [capacity] * 2, size, line=dashed)
    if not reserve:
        return [line]
    band = {"line": {"width": 0}, "fill": "toself", "fillcolor": f"{GREY}77"}
    corners = [capacity - reserve] * 2 + [capacity] * 2
    return [backdrop(f"runtime's reserve, {format_bytes(reserve)}", ends + ends[::-1], corners, size, **band), line]


def scales_of(plan: Plan, lowest: int, peak: int, size: float) -> tuple[dict[str, list[float]], str]:
    """The ranges that the user can choose between, and the first choice."""
    capacity, room = plan["hardware"]["memory_bytes"], 0.12 * ((peak - lowest) or peak or 1)
    ranges = {
        "To capacity": [0, 1.08 * max(peak, capacity) / size],
        "Close-up": [max(0, lowest - room) / size, (peak + room) / size],
    }
    return ranges, "To capacity" if peak >= capacity / 10 or not plan["totals"]["fits"] else "Close-up"


def device_names(devices: list[int]) -> str:
    runs = [[device for _, device in run] for _, run in groupby(enumerate(devices), lambda pair: pair[1] - pair[0])]
    if len(runs) > 4:
        return f"{count(len(devices), 'device')} like device {devices[0]}"
    spans = ", ".join(f"{run[0]}–{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"device{'s' if devices[1:] else ''} {spans}"


def _ticks(plan: Plan, steps: list[StepCost]) -> Json:
    """Name every step of a short program, and the starts of a model's layers. Otherwise steps are numbered."""
    if len(steps) <= NAMED_STEPS:
        names = [exchange_name(step) or step["tensor"] for step in steps]
        return {"tickvals": list(range(1, len(steps) + 1)), "ticktext": [escape(shorten(name, 14)) for name in names]}
    starts: dict[tuple[str, ...], int] = {}
    for number, step in enumerate(steps, start=1):
        starts.setdefault(tuple(plan["tensors"][step["tensor"]]["layer"]), number)
    layers = [(number, ".".join(path)) for path, number in starts.items() if path]
    return place_ticks(layers) if layers else {"title": {"text": "step"}}
