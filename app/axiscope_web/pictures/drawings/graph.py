"""The Graph view: ops with their weights and shapes, in the frames of their scopes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

from axiscope import AxiscopeError
from axiscope.system.wording import count, shorten
from axiscope_web.pictures.drawings import canvas as look
from axiscope_web.pictures.drawings.canvas import Canvas, Json, chips_width, move_label, text_width
from axiscope_web.pictures.drawings.layout import Frame, Node, Rect, lay_out
from axiscope_web.pictures.drawings.outline import Group, Outline, relative_name

FEW_BOXES, DEFAULT_BOXES, MAX_BOXES = 20, 60, 600
MAX_LINES = 4
TITLE_HEIGHT, LINE_HEIGHT, PADDING = 26, 24, 10
NAME_LENGTH = 36


@dataclass(eq=False)
class Box(Node):
    """An op, a closed group, or with `move` a collective."""

    title: str = ""
    note: str = ""
    tooltip: str = ""
    colours: tuple[str, str, str] = (look.WHITE, look.TEXT, look.MUTED)
    lines: list[tuple[str, Json]] = field(default_factory=list)
    move: Json | None = None
    is_marked: bool = False
    copies: int = 1
    carries: Json | None = None
    """The tensor on its wire, if it has only one."""


def draw_graph(outline: Outline, opened: Sequence[Sequence[str]] | None) -> bytes:
    graph = _Graph(outline, opened)
    root = graph.frame(outline.root)
    canvas = Canvas(outline.plan)
    bands = lay_out(root)
    for frame, group in reversed(graph.frames[:-1]):
        _draw_sheets(canvas, frame, len(group.stack), look.STACK if group.stack else look.BACKGROUND, look.OUTLINE)
    for box in graph.boxes:
        _draw_wires(canvas, box, bands, outline.hues)
    for frame, group in graph.frames[:-1]:
        left, title = frame.x - frame.width / 2 + PADDING, _frame_title(group)
        backing = look.STACK if group.stack else look.BACKGROUND
        canvas.rect(left - 2, frame.y + 7, text_width(title) + 4, 16, backing, fill_opacity=0.85)
        canvas.text(left, frame.y + 15, title, mono=True, font_weight="700")
    for box in graph.boxes:
        _draw_box(canvas, box, outline.hues)
    notes = ["A chip is an axis, in the colour of its group. A filled chip is split on the mesh axes that it names."]
    if outline.twin:
        notes.append("×N marks one layer that stands for N equal ones.")
    return canvas.finish("Graph", root.width + 8, root.height, notes)


class _Graph:
    """Turns the outline into boxes and frames."""

    def __init__(self, outline: Outline, opened: Sequence[Sequence[str]] | None) -> None:
        self._outline = outline
        self._open = _open_groups(outline, opened)
        self._maker: dict[str, Box] = {}
        self.boxes: list[Box] = []
        self.frames: list[tuple[Frame, Group]] = []

    def frame(self, group: Group) -> Frame:
        frame = Frame(width=text_width(_frame_title(group)) + 2 * PADDING)
        for child in group.children:
            if isinstance(child, Group) and child in self._open:
                frame.children.append(self.frame(child))
            else:
                boxes = self._op(child, group) if isinstance(child, str) else [self._closed(child)]
                frame.children += boxes
                self.boxes += boxes
        self.frames.append((frame, group))
        return frame

    def _sources(self, names: Sequence[str]) -> list[Node]:
        makers = []
        for name in names:
            while name in self._outline.twin:
                name = self._outline.twin[name]
            makers.append(self._maker.get(name))
        return [maker for maker in dict.fromkeys(makers) if maker]

    def _op(self, name: str, group: Group) -> list[Box]:
        outline, boxes = self._outline, []
        tensor = outline.as_produced(name)
        feeds = {operand: self._sources([operand]) for operand in tensor["operands"]}
        for move in outline.moves[name, "operand"]:
            stored = outline.is_inlined(move["tensor"])
            subject = f"{shorten(relative_name(move['tensor'], group.path), NAME_LENGTH)}: " if stored else ""
            boxes.append(_move_box(move, subject, feeds.get(move["tensor"], [])))
            feeds[move["tensor"]] = [boxes[-1]]
        title = relative_name(name, group.path)
        lines = [
            (relative_name(weight, tuple(tensor["scope"])), outline.tensors[weight]) for weight in outline.weights(name)
        ]
        kind = (
            f"partial {tensor['partial']}"
            if tensor.get("partial")
            else "output"
            if name in outline.outputs
            else "result"
        )
        lines = [*lines[: MAX_LINES - 1], (kind, tensor)]
        note = "" if title.rsplit(".", 1)[-1].rstrip("_0123456789") == tensor["op"] else tensor["op"]
        box = _sized(Box(title=title, note=note, tooltip=name, lines=lines, carries=tensor))
        box.sources = list(dict.fromkeys(source for sources in feeds.values() for source in sources))
        box.is_marked = name == outline.marked_op
        if tensor["contraction"]:
            box.colours = look.HEAVY, look.WHITE, look.RULE
        boxes.append(box)
        for move in outline.moves[name, "result"]:
            boxes.append(_move_box(move, "", [boxes[-1]]))
            boxes[-1].carries = outline.tensors[name]
        self._maker[name] = boxes[-1]
        return boxes

    def _closed(self, group: Group) -> Box:
        outline, inside = self._outline, set(group.ops)
        results = [op for op in group.ops if op in outline.outputs or not inside.issuperset(outline.readers[op])]
        moves = outline.exchanges(group)
        note = count(len(group.ops), "op") + (f" · {count(moves, 'exchange')}" if moves else "")
        lines = [
            (relative_name(op, group.path) if results[1:] else "result", outline.tensors[op])
            for op in results[-MAX_LINES:]
        ]
        weights = list(dict.fromkeys(weight for op in group.ops for weight in outline.weights(op)))
        if len(weights) + len(lines) < MAX_LINES:
            lines[:0] = [(relative_name(weight, group.path), outline.tensors[weight]) for weight in weights]
        box = _sized(Box(title=_frame_title(group), note=note, tooltip=".".join(group.path), lines=lines))
        box.sources = self._sources([name for op in group.ops for name in outline.tensors[op]["operands"]])
        box.colours, box.copies = (look.ACCENT_WASH, look.TEXT, look.MUTED), len(group.stack)
        box.carries = lines[-1][1] if len(results) == 1 else None
        self._maker |= dict.fromkeys(group.ops, box)
        return box


def _open_groups(outline: Outline, opened: Sequence[Sequence[str]] | None) -> set[Group]:
    """Those asked for, and those around the marked tensor.

    With none asked for, groups open while they fit: first those with layers or exchanges, then those with splits,
    and the rest only while there is little to see.
    """
    paths = None if opened is None else {tuple(path[:end]) for path in opened for end in range(len(path) + 1)}

    @cache
    def dullness(group: Group) -> int:
        if outline.exchanges(group) or group.holds_layers:
            return 0
        is_split = any(any(outline.tensors[op]["split_on"]) for op in group.ops)
        return 1 if is_split and len(group.ops) > 2 else 2  # closed, a linear layer shows as much as open

    chosen, boxes, waiting = set(), 1, [outline.root]
    while waiting:
        group = min(waiting, key=dullness)
        waiting.remove(group)
        more = len(group.children) - 1
        if paths is None:
            wanted = boxes + more <= DEFAULT_BOXES and (dullness(group) < 2 or boxes < FEW_BOXES)
        else:
            wanted = any(each.path in paths for each in group.stack or [group])
        if wanted or group is outline.root or outline.marked_op in group.ops:
            chosen.add(group)
            boxes += more
            waiting += [child for child in group.children if isinstance(child, Group)]
        if boxes > MAX_BOXES:
            raise AxiscopeError(
                f"That graph has more than {MAX_BOXES} boxes, the limit of a drawing. Open fewer scopes."
            )
    return chosen


def _frame_title(group: Group) -> str:
    return shorten(group.label, NAME_LENGTH) + (f" ×{len(group.stack)}" if group.stack else "")


def _move_box(move: Json, subject: str, sources: list[Node]) -> Box:
    title = subject + move_label(move)
    return Box(width=text_width(title, 11.5) + 32, height=28, sources=sources, title=title, move=move)


def _sized(box: Box) -> Box:
    box.title = shorten(box.title, NAME_LENGTH + 6)
    box.lines = [(f"{shorten(label, NAME_LENGTH)} {tensor['placement']}", tensor) for label, tensor in box.lines]
    widths = [text_width(label, 11) + chips_width(tensor, _axes(tensor)) for label, tensor in box.lines]
    box.width = max(130, text_width(box.title) + text_width(box.note, 10.5), *widths) + 14 + 2 * PADDING
    box.height = TITLE_HEIGHT + LINE_HEIGHT * len(box.lines) + 4
    return box


def _axes(tensor: Json) -> list[int]:
    return list(range(len(tensor["shape"])))


def _draw_sheets(canvas: Canvas, rect: Rect, copies: int, fill: str, stroke: str, tooltip: str = "") -> None:
    """A rounded rectangle, with others showing behind it if it stands for several."""
    for offset in (8, 4, 0) if copies > 1 else (0,):
        left, top = rect.x - rect.width / 2 + offset, rect.y + offset
        canvas.rect(left, top, rect.width, rect.height, fill, rx=8, stroke=stroke, tooltip=tooltip)


def _draw_box(canvas: Canvas, box: Box, hues: dict[int, int]) -> None:
    left, right, (band, ink, faint) = box.x - box.width / 2, box.x + box.width / 2, box.colours
    if box.move:
        canvas.move(left, box.y + box.height / 2, box.width, box.move, box.title)
        return
    _draw_sheets(canvas, box, box.copies, look.WHITE, band if band == look.HEAVY else look.OUTLINE, box.tooltip)
    cap = f"M{left + 0.5:.1f} {box.y + TITLE_HEIGHT - 1:.1f}v-17q0-7.5 7.5-7.5h{box.width - 16:.1f}q7.5 0 7.5 7.5v17z"
    canvas.add("path", box.tooltip, d=cap, fill=band)
    canvas.text(left + PADDING, box.y + TITLE_HEIGHT / 2, box.title, ink, mono=True, font_weight="700")
    canvas.text(right - PADDING, box.y + TITLE_HEIGHT / 2, box.note, faint, 11, text_anchor="end")
    for number, (label, tensor) in enumerate(box.lines):
        y = box.y + TITLE_HEIGHT + LINE_HEIGHT * (number + 0.5) + 1
        canvas.text(left + PADDING, y, label, look.MUTED, 11, mono=True)
        canvas.chips(right - PADDING - chips_width(tensor, _axes(tensor)), y, tensor, _axes(tensor), hues)
    if box.is_marked:
        canvas.rect(
            left - 2, box.y - 2, box.width + 4, box.height + 4, "none", rx=10, stroke=look.ACCENT, stroke_width=2.5
        )


def _draw_wires(canvas: Canvas, box: Box, bands: list[Rect], hues: dict[int, int]) -> None:
    """The wires into a box. One that carries a split tensor is thick, in the colour of the split axis."""
    routes = [(source, [source, *source.passes[: box.row - source.row - 1]]) for source in box.sources]
    routes.sort(key=lambda route: route[1][-1].x)
    spacing = min(22, 0.7 * box.width / max(len(routes), 1))
    entry = box.x - 0.35 * box.width - spacing
    for later, (source, stops) in zip(range(len(routes) - 1, -1, -1), routes, strict=True):
        # Straight down if there is room, and otherwise as near to that as the other wires allow.
        entry = max(entry + spacing, min(stops[-1].x, box.x + 0.35 * box.width - later * spacing))
        x, y = source.x, bands[source.row].y + bands[source.row].height
        path = f"M{x:.1f} {source.y + source.height:.1f}V{y:.1f}"
        for stop in [*stops[1:], Rect(0, 0, entry, box.y - 6)]:
            middle = (y + stop.y) / 2
            path += f"C{x:.1f} {middle:.1f} {stop.x:.1f} {middle:.1f} {stop.x:.1f} {stop.y:.1f}v{stop.height:.1f}"
            x, y = stop.x, stop.y + stop.height
        tensor = source.carries if isinstance(source, Box) else None
        pairs = zip(tensor["groups"], tensor["split_on"], strict=True) if tensor else ()
        split = [group for group, mesh_axes in pairs if mesh_axes and group is not None]
        colour = look.HUES[hues[split[-1]]][0] if split else look.WIRE
        canvas.line(path, colour, 2.5 if split else 1.2)
        canvas.add("path", d=f"M{x - 4:.1f} {y:.1f}h8l-4 6z", fill=colour)
