"""An SVG document in the page's light theme. Styles are plain attributes, which every viewer and converter reads."""

import textwrap
from typing import Any
from xml.etree import ElementTree

from rich.cells import cell_len

from axiscope.system.wording import count, format_bytes, move_title

Json = dict[str, Any]

TEXT, MUTED, WIRE, OUTLINE, RULE = "#1a1e28", "#5b6375", "#8b93a5", "#c8cdd8", "#e1e4eb"
WHITE, BACKGROUND, ACCENT, ACCENT_WASH = "#ffffff", "#f5f6f9", "#1f56d6", "#e4ecfe"
MOVE, TRANSFER, HEAVY, STACK = "#552a94", "#3d566e", "#394156", "#e9ecf3"
# Okabe-Ito, as (colour, text on that colour, text in that colour).
HUES = (
    ("#0072b2", WHITE, "#004b75"),
    ("#008561", WHITE, "#005840"),
    ("#c45400", WHITE, "#813700"),
    ("#cc79a7", TEXT, "#87506e"),
    ("#e69f00", TEXT, "#8a5f00"),
    ("#56b4e9", TEXT, "#39779a"),
)
NO_HUE = (WIRE, TEXT, MUTED)
SANS = "Inter, Helvetica, Arial, sans-serif"
MONO = "'JetBrains Mono', 'DejaVu Sans Mono', Menlo, Consolas, monospace"
MARGIN = 24
CHIP_GAP = 3


def text_width(text: str, size: float = 12) -> float:
    """Exact for the monospaced fonts, and generous for the others."""
    return cell_len(_printable(text)) * size * 0.605


def _printable(text: str) -> str:
    """XML cannot hold control characters, even escaped."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def chip_label(tensor: Json, axis: int) -> str:
    return "/".join([str(tensor["shape"][axis]), *tensor["split_on"][axis]])


def chips_width(tensor: Json, axes: list[int]) -> float:
    return sum(text_width(chip_label(tensor, axis), 11) + 14 + CHIP_GAP for axis in axes) - CHIP_GAP


def move_label(move: Json) -> str:
    return f"{move_title(move)} · {format_bytes(move['sent_bytes'])}"


class Canvas:
    """Draw below y = 0 and right of x = 0. `finish` adds the margins, a heading above and notes below."""

    def __init__(self, plan: Json) -> None:
        self._plan = plan
        self._body = ElementTree.Element("g")

    def add(self, tag: str, tooltip: str = "", **attributes: str | float) -> ElementTree.Element:
        shown = {
            name.replace("_", "-"): value if isinstance(value, str) else f"{value:.2f}".rstrip("0").rstrip(".")
            for name, value in attributes.items()
        }
        element = ElementTree.SubElement(self._body, tag, shown)
        if tooltip:
            ElementTree.SubElement(element, "title").text = _printable(tooltip)
        return element

    def rect(self, x: float, y: float, width: float, height: float, fill: str, **style: Any) -> None:
        self.add("rect", x=x, y=y, width=width, height=height, fill=fill, **style)

    def line(self, path: str, colour: str, width: float, **style: Any) -> None:
        self.add("path", d=path, fill="none", stroke=colour, stroke_width=width, **style)

    def text(
        self, x: float, y: float, text: str, fill: str = TEXT, size: float = 12, *, mono: bool = False, **style: Any
    ) -> None:
        """`y` is the middle of the line."""
        style |= {"font_family": MONO} if mono else {}
        self.add("text", x=x, y=y + 0.35 * size, fill=fill, font_size=size, **style).text = _printable(text)

    def chips(self, x: float, y: float, tensor: Json, axes: list[int], hues: dict[int, int]) -> None:
        """A tensor's axes from `x` rightwards, each in its group's hue, and filled if it is split."""
        for axis in axes:
            group, width = tensor["groups"][axis], chips_width(tensor, [axis])
            colour, on_colour, in_colour = NO_HUE if group is None else HUES[hues[group]]
            fill, ink = (colour, on_colour) if tensor["split_on"][axis] else (WHITE, in_colour)
            self.rect(x, y - 9, width, 18, fill, rx=9, stroke=colour, stroke_width=1.2)
            self.text(x + width / 2, y, chip_label(tensor, axis), ink, 11, mono=True, text_anchor="middle")
            x += width + CHIP_GAP

    def move(self, x: float, y: float, width: float, move: Json, label: str) -> None:
        """A collective as a pointed bar, or a transfer as a slanted one, from `x` rightwards."""
        right, top, bottom = x + width, y - 14, y + 14
        if move["kind"] == "transfer":
            fill, corners = TRANSFER, [(x + 10, top), (right, top), (right - 10, bottom), (x, bottom)]
        else:
            fill = MOVE
            corners = [(x, y), (x + 10, top), (right - 10, top), (right, y), (right - 10, bottom), (x + 10, bottom)]
        self.add("polygon", move["why"], points=" ".join(f"{x:.1f},{y:.1f}" for x, y in corners), fill=fill)
        self.text(x + width / 2, y, label, WHITE, font_weight="600", text_anchor="middle")

    def finish(self, title: str, width: float, height: float, notes: list[str]) -> bytes:
        plan = self._plan
        meshes = " and ".join(", ".join(f"{a['name']}={a['size']}" for a in mesh["axes"]) for mesh in plan["meshes"])
        sent = format_bytes(plan["totals"]["sent_bytes"])
        subtitle = (
            f"Mesh {meshes} · {count(len(plan['collectives']), 'collective')} · {sent} sent by the busiest device"
        )
        self.text(0, -50, title, size=16, font_weight="600")
        self.text(0, -29, subtitle, MUTED)
        width = round(max(width, text_width(title, 16), text_width(subtitle, 11)))
        notes = [line for note in notes for line in textwrap.wrap(note, width // 6)]
        for number, note in enumerate(notes):
            self.text(0, height + 26 + 18 * number, note, MUTED)
        width, height = width + 2 * MARGIN, round(height + 18 * len(notes) + 2 * MARGIN + 72)
        size = {"width": str(width), "height": str(height)}
        frame = {"xmlns": "http://www.w3.org/2000/svg", "viewBox": f"0 0 {width} {height}", "font-family": SANS}
        root = ElementTree.Element("svg", frame | size, role="img")
        ElementTree.SubElement(root, "title").text = _printable(f"{title}. {subtitle}")
        ElementTree.SubElement(root, "rect", size, fill=BACKGROUND)
        self._body.set("transform", f"translate({MARGIN} {MARGIN + 58})")
        root.append(self._body)
        return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))
