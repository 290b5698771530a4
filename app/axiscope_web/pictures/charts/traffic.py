"""Bytes sent, by layer and by mesh axis."""

from collections import defaultdict
from itertools import cycle, groupby

from plotly import graph_objects

from axiscope.documents.plans import Move, Plan
from axiscope.system.wording import BYTE_UNITS, count, format_bytes, format_seconds, shorten, unit_for
from axiscope_web.pictures.charts.figures import (
    OKABE_ITO,
    Json,
    escape,
    figure,
    hover_text,
    move_title,
    pick,
    place_ticks,
)

TITLE = "Traffic by layer and mesh axis"
MAX_BARS = 160  # past this, neighbours share a bar
MAX_PIECES = 1000  # past this, a bar has one piece for each colour, not for each collective
SIDEWAYS_BARS = 14
LABELLED_SHARE = 1 / 5  # of the chart's width, which a phone needs for a total
PHASE_OPACITIES = {"forward": "", "backward": "aa", "update": "66"}  # a hue is a mesh axis


def traffic_chart(plan: Plan) -> Json:
    position = {name: index for index, name in enumerate(plan["order"])}
    moves = sorted(plan["collectives"] + plan["transfers"], key=lambda move: position[move["op"]])
    if not moves:
        return figure([], {}, title=TITLE, summary="Nothing is sent between devices in this plan.", rows=[])
    # The backward pass and the update go through the layers in reverse.
    forward = {place: index for index, place in enumerate(dict.fromkeys(_place(plan, op) for op in plan["order"]))}
    places = list(dict.fromkeys(_place(plan, move["op"]) for move in moves))
    places = sorted(places, key=forward.__getitem__) if plan["training"] else places
    per_bar = -(-len(places) // MAX_BARS)
    bar_of = {place: index // per_bar for index, place in enumerate(places)}
    heights = [0] * (bar_of[places[-1]] + 1)
    series: dict[tuple[str, str], dict[tuple[int, int], list[Move]]] = defaultdict(lambda: defaultdict(list))
    for number, move in enumerate(moves):
        bar = bar_of[_place(plan, move["op"])]
        heights[bar] += move["sent_bytes"]
        series[_series(move), move["phase"]][bar, number if len(moves) <= MAX_PIECES else 0].append(move)

    tallest = max(*heights, 1)
    size, unit = unit_for(tallest, 1024, BYTE_UNITS)
    sideways = len(heights) <= SIDEWAYS_BARS
    along, across = "yx" if sideways else "xy"
    colours = dict(zip(dict.fromkeys(name for name, _ in series), cycle(OKABE_ITO), strict=False))
    traces = [
        graph_objects.Bar(
            {along: [bar for bar, _ in pieces], across: [_sent(piece) / size for piece in pieces.values()]},
            name=escape(f"{name}, {phase}" if plan["training"] else name),
            orientation="h" if sideways else "v",
            marker={"color": colours[name] + PHASE_OPACITIES[phase], "line": {"width": 1 if len(heights) <= 40 else 0}},
            opacity=0.99,  # Plotly rounds opaque bars to whole pixels, and thin ones then look uneven
            customdata=[_pick(_largest(piece)) for piece in pieces.values()],
            hoverinfo="text",
            hovertext=[_describe(piece, heights[bar]) for (bar, _), piece in pieces.items()],
        )
        for (name, phase), pieces in series.items()
    ]
    names = places[::per_bar]
    every_name = {"tickvals": list(range(len(names))), "ticktext": [escape(shorten(name, 18)) for name in names]}
    layout = {
        "barmode": "stack",
        "bargap": 0.35 if sideways else 0.15,
        "height": 96 + 28 * len(heights) if sideways else 260,
        f"{across}axis": {
            "title": {"text": f"{unit} sent"},
            "range": [0, (1.3 if sideways else 1.15) * tallest / size],
        },
        "annotations": _totals_beside(heights, size) if sideways else _totals_above(heights, size),
        f"{along}axis": {
            **(every_name if sideways else place_ticks(list(enumerate(names)))),
            "range": [len(heights) - 0.5, -0.5] if sideways else [-0.6, len(heights) - 0.4],
            "showgrid": False,
        },
    }
    rows = [
        _pick(move) | {"label": f"{move_title(move)} of {move['tensor']}", "value": format_bytes(move["sent_bytes"])}
        for move in sorted(moves, key=lambda move: -move["sent_bytes"])
    ]
    summary = _summary(plan, moves) + _layer_totals(plan, moves)
    return figure(traces, layout, title=TITLE, summary=summary, rows=rows)


def _totals_beside(heights: list[int], size: float) -> list[Json]:
    label = {"showarrow": False, "xanchor": "left", "xshift": 3}
    return [label | {"x": sent / size, "y": bar, "text": format_bytes(sent)} for bar, sent in enumerate(heights)]


def _totals_above(heights: list[int], size: float) -> list[Json]:
    """Upright bars are too thin for a label each, so a run of equal ones has one."""
    runs = [list(run) for _, run in groupby(range(len(heights)), lambda bar: format_bytes(heights[bar]))]
    return [
        {"showarrow": False, "yanchor": "bottom", "x": (run[0] + run[-1]) / 2, "y": heights[run[0]] / size}
        | {"text": f"{format_bytes(heights[run[0]])} each"}
        for run in runs
        if len(run) >= LABELLED_SHARE * len(heights)
    ]


def _layer_totals(plan: Plan, moves: list[Move]) -> str:
    totals: dict[tuple[str, ...], int] = defaultdict(int)
    for move in moves:
        totals[tuple(plan["tensors"][move["op"]]["layer"])] += move["sent_bytes"]
    sent = sorted(total for layer, total in totals.items() if layer)
    if len(sent) < 2:
        return ""
    least, most = format_bytes(sent[0]), format_bytes(sent[-1])
    return f" Each of {len(sent):,} layers sends {most if least == most else f'between {least} and {most}'} in all."


def _series(move: Move) -> str:
    return "transfers" if move["kind"] == "transfer" else f"over {', '.join(move['mesh_axes'])}"


def _summary(plan: Plan, moves: list[Move]) -> str:
    """A device sends only what its own meshes do. A copy between its targets goes to no other device."""
    copies = [move for move in moves if move["kind"] == "transfer" and move["from_device"] != move["to_device"]]
    sent = [move for move in moves if move["kind"] != "transfer" or move["from_device"] == move["to_device"]]
    meshes_of: dict[int, set[int]] = defaultdict(set)
    for number, mesh in enumerate(plan["meshes"]):
        for device in mesh["devices"]:
            meshes_of[device].add(number)
    kinds = dict.fromkeys(map(frozenset, meshes_of.values()))
    shares: dict[str, list[Move]] = defaultdict(list)
    for move in max(([move for move in sent if move["mesh"] in meshes] for meshes in kinds), key=_sent):
        shares[_series(move)].append(move)
    amounts = ", and ".join(
        f"{format_bytes(_sent(share))} in "
        + (count(len(share), "transfer") if name == "transfers" else f"{count(len(share), 'collective')} {name}")
        for name, share in shares.items()
    )
    sentences = [f"The busiest device sends {amounts}."] if amounts else []
    if (repeats := max(move["repeats"] for move in moves)) > 1:
        sentences.append(f"Those of the forward and the backward pass have the bytes of all {repeats:,} microbatches.")
    sentences += ["Each bar is for a device of its own stage."] if len({move["mesh"] for move in sent}) > 1 else []
    sentences += [f"Transfers between targets copy {format_bytes(_sent(copies))}."] if copies else []
    return " ".join(sentences)


def _place(plan: Plan, name: str) -> str:
    """The layer of an op; outside layers its scope, and with no scope the op."""
    op = plan["tensors"][name]
    return ".".join(op["layer"] or op["scope"][:2]) or name


def _sent(moves: list[Move]) -> int:
    return sum(move["sent_bytes"] for move in moves)


def _largest(moves: list[Move]) -> Move:
    return max(moves, key=lambda move: move["sent_bytes"])


def _pick(move: Move) -> Json:
    return pick(move["tensor"], move["kind"], move["op"])


def _describe(piece: list[Move], total: int) -> str:
    move = _largest(piece)
    others = f" and {len(piece) - 1:,} more" if piece[1:] else ""
    cost = f"{format_bytes(_sent(piece))} in a predicted {format_seconds(sum(each['seconds'] for each in piece))}"
    return hover_text(move_title(move) + others, move["tensor"], cost, f"{format_bytes(total)} in the whole bar")
