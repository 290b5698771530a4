"""Memory per device over the program, against the hardware's capacity."""

from itertools import groupby

from plotly import graph_objects

from axiscope_web.charts.figures import GREY, OKABE_ITO, VERMILLION, Json, escape, figure, hover_text, pick
from axiscope_web.wording import (
    BYTE_UNITS,
    count,
    format_bytes,
    format_decimal,
    format_share,
    hardware_name,
    layer_path,
    shorten,
    unit_for,
)

TITLE = "Memory per device"
MAX_CURVES = 5  # vermillion is kept for the capacity
NAMED_STEPS = 16
NAMED_LAYERS = 6


def memory_chart(plan: Json, profile: Json) -> Json:
    steps = profile["steps"]
    if not steps:
        return figure([], {}, title=TITLE, summary="The program computes nothing.", rows=[])
    curves = sorted(profile["memory"], key=lambda curve: -max(curve["bytes"]))
    shown, fullest = curves[:MAX_CURVES], curves[0]["bytes"]
    peak, capacity = max(fullest), plan["hardware"]["memory_bytes"]
    weights = next(cost["weight_bytes"] for cost in plan["per_device"] if cost["device"] == curves[0]["devices"][0])
    size, unit = unit_for(peak, 1024, BYTE_UNITS)
    picks = [pick(step["tensor"], step["kind"]) for step in steps]
    labels = [_label(step) for step in steps]

    def level(name: str, amount: float, colour: str, dash: str) -> graph_objects.Scatter:
        line = {"color": colour, "dash": dash, "width": 1.5}
        x, y = [0.5, len(steps) + 0.5], [amount / size] * 2
        return graph_objects.Scatter(x=x, y=y, name=escape(name), mode="lines", line=line, hoverinfo="skip")

    traces = [
        graph_objects.Scatter(
            x0=1,
            y=[amount / size for amount in curve["bytes"]],
            name=_device_names(curve["devices"]),
            mode="lines+markers" if len(steps) <= 4 * NAMED_STEPS else "lines",
            line={"color": colour, "width": 2 if len(steps) < 500 else 1, "shape": "hvh"},
            fill="tozeroy" if len(shown) == 1 else "none",
            fillcolor=f"{colour}22",
            customdata=picks,
            hoverinfo="text",
            hovertext=[
                hover_text(shorten(label, 60), f"{format_bytes(amount)} on {_device_names(curve['devices'])}")
                for label, amount in zip(labels, curve["bytes"], strict=True)
            ],
        )
        for curve, colour in zip(shown, OKABE_ITO, strict=False)
    ]
    holds = f"{hardware_name(plan)} holds {format_decimal(capacity, 'B')}"
    traces += [level(f"weights, {format_bytes(weights)}", weights, GREY, "dot")] if weights else []
    traces.append(level(holds, capacity, VERMILLION, "dash"))

    lowest = min(weights or peak, *(min(curve["bytes"]) for curve in shown))
    room = 0.12 * ((peak - lowest) or peak or 1)
    ranges = {
        "Capacity": [0, 1.08 * max(peak, capacity) / size],
        "Curve": [max(0, lowest - room) / size, (peak + room) / size],
    }
    scale = "Capacity" if peak >= capacity / 10 else "Curve"
    verdict = f"{format_share(peak / capacity)} of that" if peak <= capacity else "so this plan does not fit"
    summary = f"The peak is {format_bytes(peak)}, at {labels[fullest.index(peak)]}. One {holds}: {verdict}."
    if len(curves) > len(shown):
        summary += f" These are the {len(shown)} fullest of {len(curves)} different curves."
    highest = sorted(range(len(steps)), key=lambda index: -fullest[index])
    layout = {
        "xaxis": {"range": [0.5, len(steps) + 0.5], "showgrid": False, **_ticks(plan, steps)},
        "yaxis": {"range": ranges[scale], "title": {"text": unit}},
        "hoverdistance": 60,
    }
    rows = [picks[index] | {"label": labels[index], "value": format_bytes(fullest[index])} for index in highest]
    return figure(traces, layout, title=TITLE, summary=summary, rows=rows, ranges=ranges, scale=scale)


def _label(step: Json) -> str:
    return str(step["tensor"]) if step["kind"] == "op" else f"{step['kind'].replace('_', '-')} of {step['tensor']}"


def _device_names(devices: list[int]) -> str:
    runs = [[device for _, device in run] for _, run in groupby(enumerate(devices), lambda pair: pair[1] - pair[0])]
    if len(runs) > 4:
        return f"{count(len(devices), 'device')} like device {devices[0]}"
    spans = ", ".join(f"{run[0]}–{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"device{'s' if devices[1:] else ''} {spans}"


def _ticks(plan: Json, steps: list[Json]) -> Json:
    """Name every step of a short program, and some of a model's layers. Otherwise steps are numbered."""
    if len(steps) <= NAMED_STEPS:
        names = [step["tensor"] if step["kind"] == "op" else step["kind"].replace("_", "-") for step in steps]
        ticks = list(enumerate(names, start=1))
    else:
        starts: dict[tuple[str, ...], int] = {}
        for number, step in enumerate(steps, start=1):
            starts.setdefault(layer_path(plan["tensors"].get(step["tensor"], {}).get("scope", ())), number)
        layers = [(number, ".".join(".".join(path).split(".")[-2:])) for path, number in starts.items() if path]
        ticks = layers[:: -(-len(layers) // NAMED_LAYERS) or 1]
    if not ticks:
        return {"title": {"text": "step"}}
    return {"tickvals": [number for number, _ in ticks], "ticktext": [escape(shorten(name, 14)) for _, name in ticks]}
