"""A layered layout. Boxes stand in rows, an open group spans whole rows, and wires pass between a row's boxes."""

import itertools
from dataclasses import dataclass, field
from statistics import fmean

BOXES_PER_ROW = 4
ROW_GAP, BOX_GAP, WIRE_GAP = 28, 22, 14
FRAME_TITLE, FRAME_PADDING = 28, 12


@dataclass(eq=False)
class Rect:
    width: float = 0
    height: float = 0
    x: float = 0
    """Of its middle."""
    y: float = 0
    """Of its top."""


@dataclass(eq=False)
class Node(Rect):
    sources: list["Node"] = field(default_factory=list)
    row: int = 0
    passes: list[Rect] = field(default_factory=list)
    """Where its wire goes through each later row, on the way to its readers."""


@dataclass(eq=False)
class Frame(Rect):
    """It is at least as wide as it starts."""

    children: list["Node | Frame"] = field(default_factory=list)
    rows: range = range(0)


def lay_out(root: Frame) -> list[Rect]:
    """Place everything in `root` right of x = 0 and below y = 0, and return the extent of each row."""
    rows: list[list[Node]] = []
    frames: list[Frame] = []
    _fill_rows(root, rows, frames)
    bands, last_use = [], {source: node.row for row in rows for node in row for source in node.sources}
    items: list[list[Rect]] = []
    waiting: list[Node] = []
    y = 0.0
    for number, row in enumerate(rows):
        y += FRAME_TITLE * sum(frame.rows.start == number for frame in frames[:-1])
        bands.append(Rect(height=max(node.height for node in row), y=y))
        waiting = [node for node in waiting if last_use.get(node, 0) > number]
        items.append(_place_row(row, waiting, bands[-1]))
        waiting += row
        y += bands[-1].height + ROW_GAP + FRAME_PADDING * sum(frame.rows.stop == number + 1 for frame in frames[:-1])
    for frame in frames:
        inside = [item for number in frame.rows for item in items[number]]
        _enclose(frame, inside + [child for child in frame.children if isinstance(child, Frame)], frame is not root)
    shift = root.width / 2 - root.x
    for rect in [*frames, *(item for row_items in items for item in row_items)]:
        rect.x += shift
    return bands


def _fill_rows(frame: Frame, rows: list[list[Node]], frames: list[Frame]) -> None:
    """Each box takes the first row below its sources that has room. Frames are listed from the inside out."""
    start = floor = len(rows)
    for child in frame.children:
        if isinstance(child, Frame):
            _fill_rows(child, rows, frames)
            floor = len(rows)
            continue
        child.row = max([floor, *(source.row + 1 for source in child.sources)])
        while child.row < len(rows) and len(rows[child.row]) == BOXES_PER_ROW:
            child.row += 1
        if child.row == len(rows):
            rows.append([])
        rows[child.row].append(child)
    frame.rows = range(start, len(rows))
    frames.append(frame)


def _place_row(row: list[Node], passing: list[Node], band: Rect) -> list[Rect]:
    """Boxes are centred, in the order of their sources. A passing wire keeps straight unless a box pushes it aside."""

    def last_x(node: Node) -> float:
        return (node.passes[-1] if node.passes else node).x

    for node in row:
        node.x = fmean(map(last_x, node.sources)) if node.sources else float("inf")
        node.y = band.y
    row = sorted(row, key=lambda node: node.x)
    right = -(sum(node.width + BOX_GAP for node in row) + BOX_GAP) / 2
    for node in row:
        node.x, right = right + BOX_GAP + node.width / 2, right + BOX_GAP + node.width
    for node in passing:
        node.passes.append(Rect(0, band.height, last_x(node), band.y))
    wires = [node.passes[-1] for node in passing]
    ordered = sorted([*row, *wires], key=lambda item: item.x)
    # Spread outwards from the middle box, which stays.
    middle = ordered.index(row[len(row) // 2])
    for side, outwards in ((1, ordered[middle:]), (-1, ordered[middle::-1])):
        for inner, outer in itertools.pairwise(outwards):
            least = (inner.width + outer.width) / 2 + (BOX_GAP if inner.width and outer.width else WIRE_GAP)
            outer.x = inner.x + side * max(least, side * (outer.x - inner.x))
    return ordered


def _enclose(frame: Frame, inside: list[Rect], has_border: bool) -> None:
    padding, title = (FRAME_PADDING, FRAME_TITLE + 4) if has_border else (0, 0)
    left, right = min(item.x - item.width / 2 for item in inside), max(item.x + item.width / 2 for item in inside)
    frame.x, frame.width = (left + right) / 2, max(frame.width, right - left + 2 * padding)
    frame.y = min(item.y for item in inside) - title
    frame.height = max(item.y + item.height for item in inside) + padding - frame.y
