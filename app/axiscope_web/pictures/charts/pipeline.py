"""A training step as it is predicted: each stage's passes, above the exchanges on its links and its network."""

from collections import defaultdict
from typing import NamedTuple

from plotly import graph_objects

from axiscope.documents.plans import Pass, Plan, Profile, StepCost
from axiscope.system.wording import TIME_UNITS, count, format_seconds, unit_for
from axiscope_web.pictures.charts.figures import (
    BLUE,
    FEW_BARS,
    GREY,
    ORANGE,
    PURPLE,
    SKY,
    Json,
    exchange_name,
    figure,
    hover_text,
    merged_bars,
    pick_steps,
    step_label,
)
from axiscope_web.pictures.charts.passes import Segment, pass_name, repeats_of, segments_of
from axiscope_web.pictures.charts.predicted_timeline import SERIES, TITLE, spans_of, summary_of

PASSES = {
    "forward": ("forward", SKY),
    "backward": ("backward", BLUE),
    "weights": ("weights' gradients", PURPLE),
    "update": ("update", ORANGE),
}
# The middle and the thickness of each lane, within a stage's row of height 1.
LANES = {"compute": (-0.14, 0.56), "links": (0.23, 0.13), "network": (0.38, 0.13)}
MAX_NAMED_STAGES = 16
MAX_SEPARATE_EXCHANGES = 600  # more would be too thin to see, so those of each pass are added up


class _Piece(NamedTuple):
    """A pass, or the hidden or the exposed part of some exchanges in one."""

    series: str
    lane: str
    start: float
    seconds: float
    within: Pass
    exchange: StepCost | None = None
    amount: int = 1


def pipeline_chart(plan: Plan, profile: Profile) -> Json:
    steps, end, segments = profile["steps"], plan["totals"]["seconds"], segments_of(profile)
    if not end:
        return figure([], {}, title=TITLE, summary="Nothing in this program takes a known time.", rows=[])
    size, unit = unit_for(end * 1e9, 1000, TIME_UNITS)
    scale, stages = 1e9 / size, 1 + max(done["stage"] for done in profile["passes"])
    passes = [
        _Piece(done["kind"], "compute", done["start"], done["end"] - done["start"], done)
        for done in profile["passes"]
        if done["end"] > done["start"]
    ]
    exchanges = _exchanges(profile, segments)
    series: dict[str, list[tuple[float, list[_Piece]]]] = defaultdict(list)
    for start, bar in (*_bars(passes, end), *_bars(exchanges, end)):
        series[bar[0].series].append((start, bar))
    is_detailed = len(passes) <= FEW_BARS

    def trace(key: str, name: str, colour: str) -> graph_objects.Bar:
        bars = [bar for _, bar in series[key]]
        numbers = [str(bar[0].within["microbatch"]) for bar in bars] if is_detailed and key != "update" else None
        picks = [pick_steps(plan, bar[0].exchange) for bar in bars if bar[0].exchange]
        return graph_objects.Bar(
            orientation="h",
            y=[bar[0].within["stage"] + LANES[bar[0].lane][0] for bar in bars],
            base=[start * scale for start, _ in series[key]],
            x=[_seconds(bar) * scale for bar in bars],
            width=LANES[bars[0][0].lane][1],
            name=name,
            # Plotly widens a bar of an opaque colour to a whole pixel, which would overstate the thin ones.
            marker={"color": f"{colour}fc", "line": {"width": 1 if is_detailed and key in PASSES else 0}},
            text=numbers if key in PASSES and plan["workload"]["microbatches"] > 1 else None,
            textposition="inside",
            insidetextanchor="middle",
            textangle=0,
            insidetextfont={"color": "white" if colour == BLUE else "black"},
            customdata=picks or None,
            hoverinfo="text",
            hovertext=[_describe(bar) for bar in bars],
        )

    traces = [trace(key, *look) for key, look in (PASSES | SERIES).items() if series[key]]
    if stages > 1:
        traces.insert(0, _waiting(stages, end * scale))
    named = range(0, stages, -(-stages // MAX_NAMED_STAGES))
    layout = {
        "barmode": "overlay",
        "hoverdistance": 4,
        "height": 130 + min(20 + 56 * stages, 520),
        "uniformtext": {"minsize": 9, "mode": "hide"},
        "xaxis": {"range": [0, 1.005 * end * scale], "title": {"text": f"{unit} since the step began"}},
        "yaxis": {
            "range": [stages - 0.5, -0.5],
            "tickvals": [stage + LANES["compute"][0] for stage in named],
            "ticktext": [f"stage {stage}" if stages > 1 else "passes" for stage in named],
            "showgrid": False,
            "fixedrange": True,
        },
    }
    totals = [(step["seconds"] * times, step) for step, times in zip(steps, repeats_of(profile), strict=True)]
    rows = [
        pick_steps(plan, step) | {"label": step_label(step), "value": format_seconds(seconds)}
        for seconds, step in sorted(totals, key=lambda pair: -pair[0])[:100]
    ]
    summary = summary_of(plan, is_merged=sum(map(len, series.values())) < sum(it.amount for it in passes + exchanges))
    if is_detailed and plan["workload"]["microbatches"] > 1:
        summary += " A pass has the number of its microbatch."
    if exchanges:
        summary += " Under the passes are the exchanges within a node, and under those the ones between nodes."
    return figure(traces, layout, title=TITLE, summary=summary, rows=rows)


def _waiting(stages: int, length: float) -> graph_objects.Bar:
    """It lies behind the passes, and so shows wherever a stage has none."""
    middle, thickness = LANES["compute"]
    return graph_objects.Bar(
        orientation="h",
        y=[stage + middle for stage in range(stages)],
        x=[length] * stages,
        width=thickness,
        name="bubble",
        marker={"color": f"{GREY}44", "line": {"width": 0}},
        hoverinfo="skip",
    )


def _exchanges(profile: Profile, segments: list[Segment]) -> list[_Piece]:
    once = [
        [
            _Piece(span.series, step["lane"], span.start, span.seconds, segment.passes[0], step)
            for step in (profile["steps"][number] for number in segment.steps)
            if step["work"] == "communication"
            for span in spans_of(step)
        ]
        for segment in segments
    ]
    if (
        sum(len(own) * len(segment.passes) for own, segment in zip(once, segments, strict=True))
        > MAX_SEPARATE_EXCHANGES
    ):
        once = [_added_up(own) if segment.passes[1:] else own for own, segment in zip(once, segments, strict=True)]
    return [
        piece._replace(start=piece.start + segment.delay(done), within=done)
        for own, segment in zip(once, segments, strict=True)
        for done in segment.passes
        for piece in own
    ]


def _added_up(pieces: list[_Piece]) -> list[_Piece]:
    alike: dict[tuple[str, str], list[_Piece]] = defaultdict(list)
    for piece in pieces:
        alike[piece.series, piece.lane].append(piece)
    return [
        max(own, key=lambda it: it.seconds)._replace(start=own[0].start, seconds=_seconds(own), amount=len(own))
        for own in alike.values()
    ]


def _bars(pieces: list[_Piece], end: float) -> list[tuple[float, list[_Piece]]]:
    """Each with its start. Merged bars go end to end, since an overlap would leave a gap that looks like a wait."""
    bars = merged_bars(pieces, lambda it: (it.within["stage"], it.lane, it.series), lambda it: it.start / end)
    is_merged = len(bars) < sum(piece.amount for piece in pieces)
    free: dict[tuple[int, str], float] = defaultdict(float)
    placed = []
    for first, bar in sorted(((min(it.start for it in bar), bar) for bar in bars), key=lambda pair: pair[0]):
        row = bar[0].within["stage"], bar[0].lane
        start = max(first, free[row]) if is_merged else first
        free[row] = start + _seconds(bar)
        placed.append((start, sorted(bar, key=lambda it: -it.seconds)))
    return placed


def _seconds(bar: list[_Piece]) -> float:
    return sum(piece.seconds for piece in bar)


def _describe(bar: list[_Piece]) -> str:
    first, others = bar[0], sum(piece.amount for piece in bar) - 1
    time = format_seconds(_seconds(bar))
    if first.exchange is None:
        place = f"stage {first.within['stage']}"
        if first.within["kind"] != "update" and first.within["chunk"] != first.within["stage"]:
            place += f", chunk {first.within['chunk']}"
        name = pass_name(first.within).removeprefix("the ")
        return hover_text(name, f"and {count(others, 'other')}" if others else "", place, time)
    return hover_text(
        first.exchange["tensor"],
        exchange_name(first.exchange) + (f" and {count(others, 'other')}" if others else ""),
        f"for {pass_name(first.within)}",
        f"{time} {'exposed' if first.series == 'exposed' else 'hidden'}, on the {first.lane}",
    )
