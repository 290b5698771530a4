"""Placements as users write them: `S[0], R, ?`. `S[1]/64` deals axis 1 out in stripes of 64 indices."""

import re
from dataclasses import dataclass
from typing import Literal

from axiscope.errors import AxiscopeError
from axiscope.ir.mesh import MAX_MESH_RANK

# Per mesh axis: the tensor axis that it splits, a full copy, or left to propagation.
Entry = int | Literal["R", "?"]
_STRIPED = re.compile(r"([^/]*\])\s*/\s*([1-9][0-9]{0,12})\s*")


@dataclass(frozen=True)
class Placement:
    entries: tuple[Entry, ...]
    stripes: tuple[tuple[int, int], ...] = ()  # the mesh axes that take turns along their tensor axis, with the widths

    @staticmethod
    def parse(text: str) -> "Placement":
        """In any letter case, and with any spaces around the parts of an entry."""
        if text.count(",") >= MAX_MESH_RANK:
            raise AxiscopeError(f"A placement has one entry per mesh axis, and a mesh at most {MAX_MESH_RANK} axes.")
        words = [_STRIPED.fullmatch(word) or (word, word, None) for word in text.split(",")]
        stripes = tuple((position, int(word[2])) for position, word in enumerate(words) if word[2])
        return Placement(tuple(_parse_entry(word[1] or "") for word in words), stripes)

    def with_entry(self, position: int, entry: Entry) -> "Placement":
        entries = (*self.entries[:position], entry, *self.entries[position + 1 :])
        return Placement(entries, tuple(pair for pair in self.stripes if pair[0] != position))

    def __str__(self) -> str:
        widths = {position: f"/{width}" for position, width in self.stripes}
        words = (f"S[{entry}]" if isinstance(entry, int) else entry for entry in self.entries)
        return ", ".join(word + widths.get(position, "") for position, word in enumerate(words))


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
