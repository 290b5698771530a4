"""What each device did in a run, as measured."""

from collections import defaultdict

from plotly import graph_objects

from axiscope.documents.runs import Event, Timeline
from axiscope.system.wording import TIME_UNITS, count, format_seconds, unit_for
from axiscope_web.pictures.charts.figures import (
    BLUE,
    FEW_BARS,
    GREEN,
    ORANGE,
    PURPLE,
    SKY,
    Json,
    escape,
    figure,
    hover_text,
    merged_bars,
    pick,
)

TITLE = "Timeline"
KERNEL_COLOURS = (BLUE, SKY, GREEN)
MOVE_COLOURS = {"collective": PURPLE, "transfer": ORANGE}


def timeline_chart(timeline: Timeline) -> Json:
    events = timeline["events"]
    if not events:
        return figure([], {}, title=TITLE, summary="The run had no kernel and no exchange.", rows=[])
    end = max(event["start"] + event["seconds"] for event in events) or 1e-9
    size, unit = unit_for(end * 1e9, 1000, TIME_UNITS)
    scale = 1e9 / size
    row_of = {device: row for row, device in enumerate(sorted({event["device"] for event in events}))}
    bars = merged_bars(events, lambda event: (event["device"], _series(event)), lambda event: event["start"] / end)
    series: dict[str, list[list[Event]]] = defaultdict(list)
    for bar in bars:
        series[_series(bar[0])].append(bar)
    targets = sorted(name for name in series if series[name][0][0]["kind"] == "kernel")
    colours = {name: KERNEL_COLOURS[index % len(KERNEL_COLOURS)] for index, name in enumerate(targets)}
    colours |= {f"{kind}s": colour for kind, colour in MOVE_COLOURS.items() if f"{kind}s" in series}
    traces = [
        graph_objects.Bar(
            orientation="h",
            y=[row_of[bar[0]["device"]] for bar in series[name]],
            base=[min(event["start"] for event in bar) * scale for bar in series[name]],
            x=[_seconds(bar) * scale for bar in series[name]],
            name=escape(name),
            legendgroup=name,
            marker={"color": colour, "line": {"width": 0.5 if len(bars) <= FEW_BARS else 0}},
            customdata=[_pick(_longest(bar)) for bar in series[name]],
            hoverinfo="text",
            hovertext=[_describe(bar) for bar in series[name]],
        )
        for name, colour in colours.items()
    ]
    # An exchange often takes less than a pixel, so each also has a mark that can be seen and clicked.
    traces += [
        graph_objects.Scatter(
            x=[start + length / 2 for start, length in zip(trace.base, trace.x, strict=True)],
            y=trace.y,
            mode="markers",
            marker={"color": trace.marker.color, "symbol": "diamond-tall", "size": 7},
            legendgroup=trace.legendgroup,
            showlegend=False,
            customdata=trace.customdata,
            hoverinfo="text",
            hovertext=trace.hovertext,
        )
        for trace in traces[len(targets) :]
        if len(trace.x) <= FEW_BARS
    ]
    labelled = list(row_of)[:: -(-len(row_of) // 16)]
    layout = {
        "barmode": "overlay",
        "bargap": 0.3,
        "hoverdistance": 4,
        "height": 100 + 28 * min(len(row_of), 16),
        "xaxis": {"range": [0, 1.01 * end * scale], "title": {"text": f"{unit} since the run began"}},
        "yaxis": {
            "range": [len(row_of) - 0.5, -0.5],
            "tickvals": [row_of[device] for device in labelled],
            "ticktext": [f"device {device}" for device in labelled],
            "showgrid": False,
            "fixedrange": True,
        },
    }
    summary = timeline["label"]
    if len(bars) < len(events):
        summary += (
            f" Of the {count(len(events), 'event')}, short neighbours share a bar; the Chrome trace has them all."
        )
    rows = [
        _pick(event)
        | {"label": f"{_label(event)}, device {event['device']}", "value": format_seconds(event["seconds"])}
        for event in sorted(events, key=lambda event: -event["seconds"])[:100]
    ]
    return figure(traces, layout, title=TITLE, summary=summary, rows=rows)


def _series(event: Event) -> str:
    return f"{event['target']} kernels" if event["kind"] == "kernel" else f"{event['kind']}s"


def _seconds(bar: list[Event]) -> float:
    return float(sum(event["seconds"] for event in bar))


def _longest(bar: list[Event]) -> Event:
    return max(bar, key=lambda event: event["seconds"])


def _pick(event: Event) -> Json:
    return pick(event["tensor"], event["kind"])


def _label(event: Event) -> str:
    return (
        str(event["tensor"]) if event["kind"] == "kernel" else f"{event['name'].replace('_', '-')} of {event['tensor']}"
    )


def _describe(bar: list[Event]) -> str:
    event = _longest(bar)
    others = f"and {len(bar) - 1:,} shorter" if bar[1:] else ""
    kind = "" if event["kind"] == "kernel" else event["name"].replace("_", "-")
    return hover_text(event["tensor"], kind, others, f"{format_seconds(_seconds(bar))} on device {event['device']}")
