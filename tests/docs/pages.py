"""Reads the manual: its pages, their code blocks and their prose."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
_BLOCK = re.compile(
    r"(?:^ *<!-- (?P<mark>[^\n]*?) -->\n+)?^ *(?P<fence>```+)(?P<language>\w*)\n(?P<code>.*?)^ *(?P=fence)$",
    re.MULTILINE | re.DOTALL,
)


class Block(NamedTuple):
    line: int  # of its first fence
    language: str
    code: str
    mark: str  # the comment just above it, if any


def blocks(text):
    return [
        Block(
            text.count("\n", 0, found.start("fence")) + 1,
            found["language"],
            textwrap.dedent(found["code"]),
            found["mark"] or "",
        )
        for found in _BLOCK.finditer(text)
    ]


def prose(text):
    return _BLOCK.sub("", text)
