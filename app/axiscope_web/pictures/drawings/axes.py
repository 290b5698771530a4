"""The Axes view: a metro map. Tensors are rows, and each axis group is a line through its axes."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

from axiscope.system.wording import layer_path, shorten
from axiscope_web.pictures.drawings import canvas as look
from axiscope_web.pictures.drawings.canvas import Canvas, Json, chips_width, move_label, text_width
from axiscope_web.pictures.drawings.outline import Group, Outline, relative_name

MAX_ROWS = 300
ROW_HEIGHT, LANE_GAP = 38, 16
NAME_LENGTH = 40


@dataclass(frozen=True)
class Row:
    """A tensor, a move, or with neither the heading of a section."""

    label: str
    name: str = ""
    tensor: Json | None = None
    move: Json | None = None


@dataclass(frozen=True)
class Station:
    """Where a line meets a tensor. Attention scores have two axes on one line."""

    row: int
    tensor: Json
    axes: list[int]

    @property
    def is_split(self) -> bool:
        return any(self.tensor["split_on"][axis] for axis in self.axes)


def draw_axes(outline: Outline) -> bytes:
    rows, notes = _window(list(_list_rows(outline)), outline.marked)
    lines: dict[int, list[Station]] = defaultdict(list)
    sums: dict[int, int] = {}
    for number, row in enumerate(rows):
        if row.tensor:
            groups = row.tensor["groups"]
            for group in dict.fromkeys(each for each in groups if each is not None):
                lines[group].append(Station(number, row.tensor, [a for a, each in enumerate(groups) if each == group]))
            sums |= dict.fromkeys(_summed_groups(outline, row.tensor), number)
    names = {group: shorten(outline.plan["groups"][group]["name"] or "", 16) for group in lines}
    lane_of = _assign_lanes(lines, sums)
    widths = [48.0] * (max(lane_of.values(), default=0) + 1)
    for group, stations in lines.items():
        widest = max(text_width(names[group], 10), *(chips_width(each.tensor, each.axes) for each in stations))
        widths[lane_of[group]] = max(widths[lane_of[group]], widest + LANE_GAP)
    tensor_rows = [(row.label, row.tensor) for row in rows if row.tensor]
    op_column = max(text_width(label) for label, _ in tensor_rows) + 24
    edges = list(accumulate(widths, initial=op_column + max(text_width(t["op"], 11) for _, t in tensor_rows) + 12))
    bar = max([edges[-1] - edges[0], *(text_width(move_label(row.move)) + 32 for row in rows if row.move)])
    width = edges[0] + bar + max(text_width(tensor["placement"]) for _, tensor in tensor_rows) + 28
    width = max([width, *(text_width(row.label) + 20 for row in rows)])

    canvas = Canvas(outline.plan)
    for number, row in enumerate(rows):
        _draw_row(canvas, row, _middle(number), width, op_column, row.name == outline.marked)
    for group, stations in lines.items():
        x = (edges[lane_of[group]] + edges[lane_of[group] + 1]) / 2
        _draw_line(canvas, x, stations, names[group], sums.get(group, 0), outline.hues, group)
    for number, row in enumerate(rows):
        if row.move:
            canvas.move(edges[0], _middle(number), bar, row.move, move_label(row.move))
    notes.insert(
        0, "A line joins the axes of one group. It is thick where they are split, and dashed to a partial result."
    )
    return canvas.finish("Axes", width, ROW_HEIGHT * len(rows) + 8, notes)


def _middle(row: int) -> float:
    return ROW_HEIGHT * (row + 0.5) + 8


def _walk(group: Group, section: tuple[str, ...], copies: int) -> Iterator[tuple[str, tuple[str, ...], int]]:
    """Each op that is shown, with its section (a scope, down to a layer's parts) and how many layers it stands for."""
    for child in group.children:
        if isinstance(child, str):
            yield child, section, copies
        else:
            inner = section if child.is_part else child.path[: len(layer_path(child.path)) + 1]
            yield from _walk(child, inner, copies * (len(child.stack) or 1))


def _list_rows(outline: Outline) -> Iterator[Row]:
    """Program order, with each weight just above its first reader. Constants are on no line, and are left out."""
    section: tuple[str, ...] = ()
    seen: set[str] = set()

    def label(name: str) -> str:
        return shorten(relative_name(name, section), NAME_LENGTH)

    for op, path, copies in _walk(outline.root, (), 1):
        if path != section:
            yield Row(shorten(".".join(path), 2 * NAME_LENGTH) + (f" ×{copies}" if copies > 1 else "") or "top level")
        section = path
        yield from (Row(label(name), name, outline.tensors[name]) for name in outline.weights(op) if name not in seen)
        seen.update(outline.weights(op))
        yield from (Row(label(move["tensor"]), move=move) for move in outline.moves[op, "operand"])
        yield Row(label(op), op, outline.as_produced(op))
        yield from (Row(label(op), move=move) for move in outline.moves[op, "result"])


def _window(rows: list[Row], marked: str | None) -> tuple[list[Row], list[str]]:
    if len(rows) <= MAX_ROWS:
        return rows, []
    middle = next((number for number, row in enumerate(rows) if row.name == marked), 0)
    start = max(0, min(middle - MAX_ROWS // 2, len(rows) - MAX_ROWS))
    note = f"Rows {start + 1:,} to {start + MAX_ROWS:,} of {len(rows):,}. Name a tensor to see the rows around it."
    return rows[start : start + MAX_ROWS], [note]


def _summed_groups(outline: Outline, op: Json) -> list[int]:
    """The split groups that an op sums over, leaving a partial sum."""
    operands = [outline.tensors[name] for name in op["operands"] if "P" in op["placement"]]
    axes = [pair for operand in operands for pair in zip(operand["groups"], operand["split_on"], strict=True)]
    return [group for group, mesh_axes in axes if mesh_axes and group not in op["groups"]]


def _assign_lanes(lines: dict[int, list[Station]], sums: dict[int, int]) -> dict[int, int]:
    """Each line takes the leftmost lane that has been free for a row."""
    ends: dict[int, int] = {}
    lane_of = {}
    for group, stations in lines.items():
        lane_of[group] = next((lane for lane, end in ends.items() if end + 1 < stations[0].row), len(ends))
        ends[lane_of[group]] = max(stations[-1].row, sums.get(group, 0))
    return lane_of


def _draw_row(canvas: Canvas, row: Row, y: float, width: float, op_column: float, is_marked: bool) -> None:
    if is_marked:
        canvas.rect(-8, y - ROW_HEIGHT / 2, width + 16, ROW_HEIGHT, look.ACCENT_WASH, rx=6)
    if row.tensor:
        canvas.text(0, y, row.label, mono=True, font_weight="400" if row.tensor["role"] == "weight" else "700")
        canvas.text(op_column, y, row.tensor["op"], look.MUTED, 11)
        canvas.text(width, y, row.tensor["placement"], look.MUTED, mono=True, text_anchor="end")
    elif row.move:
        canvas.text(0, y, row.label, look.MOVE, mono=True)
        canvas.text(width, y, row.move["after"], look.MOVE, mono=True, text_anchor="end")
    else:
        canvas.rect(-8, y - 13, width + 16, 24, look.RULE, rx=6)
        canvas.text(0, y - 1, row.label, mono=True, font_weight="700")


def _draw_line(
    canvas: Canvas, x: float, stations: list[Station], name: str, sum_row: int, hues: dict[int, int], group: int
) -> None:
    colour, _, ink = look.HUES[hues[group]]
    for upper, lower in pairwise(stations):
        width = 5 if upper.is_split and lower.is_split else 1.5
        canvas.line(f"M{x:.1f} {_middle(upper.row)}V{_middle(lower.row)}", colour, width)
    if sum_row > stations[-1].row:
        canvas.line(f"M{x:.1f} {_middle(stations[-1].row)}V{_middle(sum_row) - 9}", colour, 2, stroke_dasharray="4 3")
        canvas.text(x, _middle(sum_row), "summed", ink, 10, text_anchor="middle")
    if name:
        canvas.text(x, _middle(stations[0].row) - 18, name, ink, 10, font_weight="600", text_anchor="middle")
    for station in stations:
        left = x - chips_width(station.tensor, station.axes) / 2
        canvas.chips(left, _middle(station.row), station.tensor, station.axes, hues)
