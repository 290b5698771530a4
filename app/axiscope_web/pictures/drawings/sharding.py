"""The Sharding view: one tensor's grid beside the mesh's, what each device holds, and the plan's collectives."""

import math
from collections import defaultdict
from itertools import accumulate, pairwise, product

from axiscope import AxiscopeError, Plan
from axiscope.system.wording import count, every_layer, format_bytes, move_title, shorten
from axiscope_web.pictures.drawings import canvas as look
from axiscope_web.pictures.drawings.canvas import Canvas, Json, text_width

Range = tuple[int, int]
Shard = tuple[tuple[Range, ...], ...]

MAX_DEVICES, MAX_CELLS, MAX_FACETS, MAX_ROWS = 256, 4096, 8, 16
LONG_SIDE, SHORT_SIDE, LEFT, DOT = 480, 110, 64, 38
TINTS = ("#99c7e0", "#99d8c7", "#eebf99", "#ebc9dc", "#f5d999", "#cbe8f8", "#f6f0a0", "#c9cdd6")  # Okabe-Ito


def draw_sharding(plan: Plan, document: Json, name: str | None) -> bytes:
    """With no `name`, the tensor is the first that is split, preferring one that a rule or annotation placed."""
    tensors = document["tensors"]
    name = name or max(document["order"], key=lambda n: (any(tensors[n]["split_on"]), tensors[n]["annotated"]))
    tensor, mesh = tensors[name], document["meshes"][tensors[name]["mesh"]]
    if len(mesh["devices"]) > MAX_DEVICES:
        raise AxiscopeError(f"The mesh has {len(mesh['devices']):,} devices, and a drawing has at most {MAX_DEVICES}.")
    holders: dict[Shard, list[int]] = defaultdict(list)
    for device, axes in zip(mesh["devices"], plan.shards(name), strict=True):
        holders[tuple(map(tuple, axes))].append(device)
    tints = {shard: TINTS[index % len(TINTS)] for index, shard in enumerate(each for each in holders if all(each))}

    canvas, notes = Canvas(document), ["Devices of one colour hold the same part."]
    kind = f"{tensor['dtype']}{tensor['shape']} · {tensor['placement']}"
    held = f"{format_bytes(tensor['local_bytes'])} of {format_bytes(tensor['bytes'])} on the fullest device"
    canvas.text(0, 4, f"{kind} · {held}", mono=True)
    if len(tints) > len(TINTS):
        notes = [f"Colours repeat after {len(TINTS)} parts."]
    grid_width, grid_bottom = _draw_grids(canvas, tensor, holders, tints, notes)
    mesh_right, mesh_bottom = _draw_mesh(canvas, grid_width + 40, mesh, holders, tints)
    parts: list[tuple[str, ...]] = [
        (_devices(devices), _ranges(shard) if all(shard) else "nothing", str([_length(axis) for axis in shard]))
        for shard, devices in holders.items()
    ]
    parts_width, y = _draw_table(canvas, max(grid_bottom, mesh_bottom) + 28, ("Devices", "Hold", "Local shape"), parts)
    moves_width, y = _draw_table(canvas, y + 28, ("Collective", "Tensor", "Before", "After", "Sent"), _moves(document))
    width = max(mesh_right, parts_width, moves_width, text_width(f"{kind} · {held}"))
    return canvas.finish(f"Sharding of {shorten(name, 80)}", width, y, notes)


def _draw_grids(
    canvas: Canvas, tensor: Json, holders: dict[Shard, list[int]], tints: dict[Shard, str], notes: list[str]
) -> tuple[float, float]:
    """Two axes make the grid, split ones first. Any other split axis gives a grid for each of its pieces."""
    shape, axes = tensor["shape"], range(len(tensor["shape"]))
    drawn = sorted(sorted(axes, key=lambda axis: (bool(tensor["split_on"][axis]), shape[axis] > 1, axis))[-2:])
    down, across = [None, None, *drawn][-2:]
    cuts = [sorted({0, shape[a], *(end for shard in holders for ends in shard[a] for end in ends)}) for a in axes]
    others = [axis for axis in axes if axis not in drawn and len(cuts[axis]) > 2]
    if (cells := math.prod(len(ends) - 1 for ends in cuts)) > MAX_CELLS:
        raise AxiscopeError(f"That tensor is cut into {cells:,} pieces, and a drawing has at most {MAX_CELLS:,}.")
    sizes = [1 if axis is None else shape[axis] or 1 for axis in (down, across)]
    least = [SHORT_SIDE if axis is None else max(SHORT_SIDE, 18 * len(cuts[axis])) for axis in (down, across)]
    height, width = (
        min(LONG_SIDE, max(low, LONG_SIDE * size / max(sizes))) for low, size in zip(least, sizes, strict=True)
    )
    height = min(height, 0.75 * LONG_SIDE)
    facets = list(product(*(pairwise(cuts[axis]) for axis in others)))
    if len(facets) > MAX_FACETS:
        notes.append(f"These are the first {MAX_FACETS} of {len(facets):,} grids.")
    top = 24.0
    for facet in facets[:MAX_FACETS]:
        fixed = dict(zip(others, facet, strict=True))
        heading = [f"axis {axis} {way}" for axis, way in ((down, "down"), (across, "across")) if axis is not None]
        heading += [f"axis {axis} at {start}:{stop}" for axis, (start, stop) in fixed.items()]
        canvas.text(LEFT, top + 12, " · ".join(heading), look.MUTED, 11)
        top += 44
        for shard, tint in tints.items():
            if all(any(start <= piece[0] < stop for start, stop in shard[axis]) for axis, piece in fixed.items()):
                for rows, columns in product(*([(0, 1)] if axis is None else shard[axis] for axis in (down, across))):
                    (y, bottom), (x, right) = _scale(rows, height / sizes[0]), _scale(columns, width / sizes[1])
                    _draw_cell(canvas, LEFT + x, top + y, right - x, bottom - y, tint, holders[shard])
        for end, at in _spaced([] if down is None else cuts[down], height / sizes[0], 14):
            canvas.text(LEFT - 8, top + at, str(end), look.MUTED, 10, mono=True, text_anchor="end")
        for end, at in _spaced(
            [] if across is None else cuts[across], width / sizes[1], text_width(f"{sizes[1]} ", 10)
        ):
            canvas.text(LEFT + at, top - 11, str(end), look.MUTED, 10, mono=True, text_anchor="middle")
        top += height + 8
    return LEFT + max(width, 260 if others else 150), top


def _scale(ends: Range, factor: float) -> tuple[float, float]:
    return ends[0] * factor, ends[1] * factor


def _spaced(ends: list[int], factor: float, room: float) -> list[tuple[int, float]]:
    """The cuts that have room for a label, with their places. The last always has."""
    kept: list[int] = []
    for end in reversed(ends):
        if not kept or (kept[-1] - end) * factor >= room:
            kept.append(end)
    return [(end, end * factor) for end in kept]


def _draw_cell(canvas: Canvas, x: float, y: float, width: float, height: float, tint: str, devices: list[int]) -> None:
    full = f"device{'s' if devices[1:] else ''} {_devices(devices)}"
    canvas.rect(x, y, width, height, tint, stroke=look.WHITE, stroke_width=min(2, width / 4, height / 4), tooltip=full)
    labels = [full, _devices(devices), f"{devices[0]}…"]
    if height >= 13 and (label := next((each for each in labels if text_width(each, 11) + 4 <= width), "")):
        canvas.text(x + width / 2, y + height / 2, label, size=11, mono=True, text_anchor="middle")


def _draw_mesh(
    canvas: Canvas, left: float, mesh: Json, holders: dict[Shard, list[int]], tints: dict[Shard, str]
) -> tuple[float, float]:
    *outer, inner = mesh["axes"]
    columns = inner["size"] if inner["size"] <= 16 else 8
    heading = "mesh: " + "".join(f"{axis['name']} down · " for axis in outer) + f"{inner['name']} across"
    canvas.text(left, 36, heading, look.MUTED, 11)
    tint_of = {device: tints.get(shard) for shard, devices in holders.items() for device in devices}
    for index, device in enumerate(mesh["devices"]):
        x, y = left + DOT * (index % columns) + 16, 68 + DOT * (index // columns) + 16
        style = {"fill": tint} if (tint := tint_of[device]) else {"fill": "none", "stroke_dasharray": "3 3"}
        canvas.add("circle", "", cx=x, cy=y, r=16, stroke=tint or look.WIRE, **style)
        canvas.text(x, y, str(device), size=11, mono=True, text_anchor="middle")
    return left + max(DOT * columns, text_width(heading, 10)), 68 + DOT * math.ceil(len(mesh["devices"]) / columns)


def _moves(document: Json) -> list[tuple[str, ...]]:
    """A row for each collective, those of every layer as one, the most bytes first."""
    alike: dict[tuple[str, ...], list[Json]] = defaultdict(list)
    for move in document["collectives"] + document["transfers"]:
        alike[move_title(move), every_layer(move["tensor"]), move["before"], move["after"]].append(move)
    totals = {key: sum(move["sent_bytes"] for move in moves) for key, moves in alike.items()}
    rows: list[tuple[str, ...]] = []
    for key in sorted(alike, key=lambda key: -totals[key]):
        (title, glob, before, after), moves = key, alike[key]
        title, name = (f"{title} ×{len(moves)}", glob) if moves[1:] else (title, moves[0]["tensor"])
        rows.append((title, shorten(name, 56), before, after, format_bytes(totals[key])))
    return rows


def _draw_table(
    canvas: Canvas, y: float, headings: tuple[str, ...], rows: list[tuple[str, ...]]
) -> tuple[float, float]:
    """Returns its width and its bottom."""
    if not rows:
        return 0, y - 28
    shown = rows[:MAX_ROWS]
    lefts = list(
        accumulate((max(map(text_width, column)) + 28 for column in zip(headings, *shown, strict=True)), initial=0.0)
    )
    for left, heading in zip(lefts, headings, strict=False):
        canvas.text(left, y, heading.upper(), look.MUTED, 10.5, font_weight="600", letter_spacing=0.5)
    for row in shown:
        y += 24
        canvas.line(f"M0 {y - 12:.1f}h{lefts[-1] - 28:.1f}", look.RULE, 1)
        for left, cell in zip(lefts, row, strict=False):
            canvas.text(left, y, cell, mono=True)
    if rows[MAX_ROWS:]:
        y += 24
        canvas.text(0, y, f"and {count(len(rows) - MAX_ROWS, 'more row')}", look.MUTED)
    return lefts[-1] - 28, y + 8


def _devices(devices: list[int]) -> str:
    return ", ".join(map(str, devices)) if len(devices) <= 4 else f"{devices[0]}, {devices[1]}, … {devices[-1]}"


def _ranges(shard: Shard) -> str:
    axes = [[f"{start}:{stop}" for start, stop in axis] for axis in shard]
    return f"[{', '.join(' + '.join(axis if len(axis) <= 3 else [*axis[:2], '…', axis[-1]]) for axis in axes)}]"


def _length(ranges: tuple[Range, ...]) -> int:
    return sum(stop - start for start, stop in ranges)
