"""Placements as users write them: `S[0], R, ?`."""

import re
from dataclasses import dataclass
from typing import Literal

from axiscope.errors import AxiscopeError
from axiscope.ir.mesh import MAX_MESH_RANK

# Per mesh axis: the tensor axis that it splits, a full copy, or left to propagation.
Entry = int | Literal["R", "?"]


@dataclass(frozen=True)
class Placement:
    entries: tuple[Entry, ...]

    @staticmethod
    def parse(text: str) -> "Placement":
        """In any letter case, and with any spaces around the parts of an entry."""
        if text.count(",") >= MAX_MESH_RANK:
            raise AxiscopeError(f"A placement has one entry per mesh axis, and a mesh at most {MAX_MESH_RANK} axes.")
        return Placement(tuple(map(_parse_entry, text.split(","))))

    def __str__(self) -> str:
        return ", ".join(f"S[{entry}]" if isinstance(entry, int) else entry for entry in self.entries)


def _parse_entry(text: str) -> Entry:
    word = " ".join(text.split()).upper()
    if word == "R":
        return "R"
    if word == "?":
        return "?"
    if split := re.fullmatch(r"S ?\[ ?(-?) ?([0-9]{1,9}) ?\]", word):
        return int(split[1] + split[2])
    raise AxiscopeError(
        f"`{text.strip()[:40]}` is not a placement. Write one entry per mesh axis, joined by commas: "
        "`S[k]` splits tensor axis k, `R` keeps a full copy, and `?` leaves it to propagation."
    )
