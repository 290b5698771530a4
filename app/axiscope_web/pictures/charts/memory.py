"""Memory per device over the program, against the hardware's capacity."""

from itertools import groupby

from plotly import graph_objects

from axiscope.documents.plans import Plan, Profile, StepCost
from axiscope.system.wording import (
    BYTE_UNITS,
    count,
    format_bytes,
    format_capacity,
    format_share,
    shorten,
    unit_for,
)
from axiscope_web.pictures.charts.figures import (
    GREY,
    OKABE_ITO,
    VERMILLION,
    Json,
    escape,
    figure,
    hardware_name,
    hover_text,
    pick,
    place_ticks,
)

TITLE = "Memory per device"
MAX_CURVES = 5  # vermillion is kept for the capacity
NAMED_STEPS = 16


def memory_chart(plan: Plan, profile: Profile) -> Json:
    steps = profile["steps"]
    if not steps:
        return figure([], {}, title=TITLE, summary="The program computes nothing.", rows=[])
    curves = sorted(profile["memory"], key=lambda curve: -max(curve["bytes"]))
    shown, fullest = curves[:MAX_CURVES], curves[0]["bytes"]
    peak, capacity = max(fullest), plan["hardware"]["memory_bytes"]
    weights = next(cost["weight_bytes"] for cost in plan["per_device"] if cost["device"] == curves[0]["devices"][0])
    size, unit = unit_for(peak, 1024, BYTE_UNITS)
    picks = [pick(step["tensor"], step["kind"]) for step in steps]
    labels = [f"the {kind} of {step['tensor']}" if (kind := _kind(step)) else step["tensor"] for step in steps]

    def level(name: str, amount: float, colour: str, dash: str) -> graph_objects.Scatter:
        line = {"color": colour, "dash": dash, "width": 1.5}
        x, y = [1, len(steps)] if steps[1:] else [0.5, 1.5], [amount / size] * 2
        return graph_objects.Scatter(x=x, y=y, name=escape(name), mode="lines", line=line, hoverinfo="skip")

    whose = f"device {curves[0]['devices'][0]}'s " if shown[1:] else ""
    traces = [level(f"{whose}weights, {format_bytes(weights)}", weights, GREY, "dot")] if weights else []
    for floor in traces:
        floor.update(fill="tozeroy", fillcolor=f"{GREY}26")
    traces += [
        graph_objects.Scatter(
            x0=1,
            y=[amount / size for amount in curve["bytes"]],
            name=_device_names(curve["devices"]),
            mode="lines+markers" if len(steps) <= 4 * NAMED_STEPS else "lines",
            line={"color": colour, "width": 2 if len(steps) < 500 else 1, "shape": "hvh"},
            fill="tonexty" if len(shown) == 1 else "none",
            fillcolor=f"{colour}33",
            customdata=picks,
            hoverinfo="text",
            hovertext=[
                hover_text(step["tensor"], _kind(step), f"{format_bytes(amount)} on {_device_names(curve['devices'])}")
                for step, amount in zip(steps, curve["bytes"], strict=True)
            ],
        )
        for curve, colour in zip(shown, OKABE_ITO, strict=False)
    ]
    traces.append(level(f"capacity, {format_capacity(capacity)}", capacity, VERMILLION, "dash"))

    lowest = min(weights or peak, *(min(curve["bytes"]) for curve in shown))
    room = 0.12 * ((peak - lowest) or peak or 1)
    ranges = {
        "To capacity": [0, 1.08 * max(peak, capacity) / size],
        "Close-up": [max(0, lowest - room) / size, (peak + room) / size],
    }
    scale = "To capacity" if peak >= capacity / 10 else "Close-up"
    summary = (
        f"The peak is {format_bytes(peak)}, at {labels[fullest.index(peak)]}. That is {format_share(peak / capacity)} "
        f"of what one {hardware_name(plan)} holds{', so this plan does not fit' if peak > capacity else ''}."
    )
    if len(curves) > len(shown):
        summary += f" These are the {len(shown)} fullest of {len(curves)} different curves."
    highest = sorted(range(len(steps)), key=lambda index: -fullest[index])
    margin = max(0.3, len(steps) / 100)
    layout = {
        "xaxis": {"range": [1 - margin, len(steps) + margin], "showgrid": False, **_ticks(plan, steps)},
        "yaxis": {"range": ranges[scale], "title": {"text": unit}},
        "hoverdistance": 60,
    }
    rows = [picks[index] | {"label": labels[index], "value": format_bytes(fullest[index])} for index in highest]
    return figure(traces, layout, title=TITLE, summary=summary, rows=rows, ranges=ranges, scale=scale)


def _kind(step: StepCost) -> str:
    """The name of a step's collective or transfer, or nothing for an op."""
    return "" if step["kind"] == "op" else step["kind"].replace("_", "-")


def _device_names(devices: list[int]) -> str:
    runs = [[device for _, device in run] for _, run in groupby(enumerate(devices), lambda pair: pair[1] - pair[0])]
    if len(runs) > 4:
        return f"{count(len(devices), 'device')} like device {devices[0]}"
    spans = ", ".join(f"{run[0]}–{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"device{'s' if devices[1:] else ''} {spans}"


def _ticks(plan: Plan, steps: list[StepCost]) -> Json:
    """Name every step of a short program, and the starts of a model's layers. Otherwise steps are numbered."""
    if len(steps) <= NAMED_STEPS:
        names = [_kind(step) or step["tensor"] for step in steps]
        return {"tickvals": list(range(1, len(steps) + 1)), "ticktext": [escape(shorten(name, 14)) for name in names]}
    starts: dict[tuple[str, ...], int] = {}
    for number, step in enumerate(steps, start=1):
        starts.setdefault(tuple(plan["tensors"][step["tensor"]]["layer"]), number)
    layers = [(number, ".".join(path)) for path, number in starts.items() if path]
    return place_ticks(layers) if layers else {"title": {"text": "step"}}
