"""Users' names in generated text: as data, and folded over repeated layers."""

import json
import re
import textwrap
from collections.abc import Iterable

_NAMES_SHOWN = 4


def printable(text: str) -> str:
    """On one line, with escapes for whatever does not print."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def quoted(name: str) -> str:
    """A Python literal."""
    return json.dumps(name, ensure_ascii=False) if name.isprintable() else repr(name)


def comments(title: str, notes: Iterable[str]) -> str:
    """The head of a Python file. Its first two lines are ours, since Python looks for an encoding there."""
    items = (
        textwrap.fill(printable(note), 120, initial_indent="# - ", subsequent_indent="#   ", break_on_hyphens=False)
        for note in notes
    )
    return "\n".join([f"# {title}", "#", *items, ""])


def key_of(name: str) -> str:
    """With `*` for its first number. Exported files fold names so, since their own code must do it to look one up."""
    return re.sub("[0-9]+", "*", name, count=1)


def listed(names: Iterable[str]) -> str:
    """A few of the names, for a sentence."""
    groups: dict[str, set[str]] = {}
    for name in names:
        groups.setdefault(key_of(name), set()).add(name)
    words = [f"`{pattern if len(group) > 1 else group.pop()}`" for pattern, group in groups.items()]
    if len(words) > _NAMES_SHOWN + 1:
        words[_NAMES_SHOWN:] = [f"{len(words) - _NAMES_SHOWN} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
