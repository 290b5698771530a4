"""A pasted command's flags. Those that no reader asks for are the ignored ones."""

import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

from axiscope.errors import AxiscopeError
from axiscope.export.text import printable

Choice = TypeVar("Choice")
_FLAG = re.compile(r"--?[A-Za-z]")
_SIZE = re.compile(r"(\d{1,13}(?:\.\d{1,6})?)([kKmM]?)", re.ASCII)
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "K": 2**10, "M": 2**20}
_LONGEST_SHOWN = 80


def canonical(flag: str) -> str:
    return flag.lstrip("-").replace("_", "-")


def shown(text: str) -> str:
    return printable(text[:_LONGEST_SHOWN]).replace("`", "'")


class Flags:
    """Of a flag that is given twice, the last counts. Methods take a flag's names, without dashes in front."""

    def __init__(self, words: Iterable[str]) -> None:
        self.positional: list[str] = []
        self._given: dict[str, tuple[str, list[str]]] = {}
        self._read: set[str] = set()
        values = self.positional
        for word in words:
            if _FLAG.match(word):
                flag, equals, value = word.partition("=")
                self.add(flag, values := [value] * bool(equals))
            else:
                values.append(word)

    def add(self, flag: str, values: list[str], name: str = "") -> None:
        self._given.pop(name := name or canonical(flag), None)
        self._given[name] = flag, values

    @property
    def in_order(self) -> list[str]:
        return list(self._given)

    @property
    def names(self) -> set[str]:
        return set(self._given)

    def spelling(self, name: str) -> str:
        return shown(self._given[name][0])

    @property
    def ignored(self) -> list[str]:
        """Without their values, which may be keys and tokens."""
        return [self.spelling(name) for name in self._given if name not in self._read]

    @property
    def unknown_variables(self) -> list[str]:
        """Those that stand where flags could, and so may hide some."""
        places = [self.positional[1:], *(values[1:] for _, values in self._given.values())]
        return [shown(word) for words in places for word in words if re.fullmatch(r"\$[A-Za-z_]\w*", word)]

    def _last(self, names: Iterable[str]) -> str | None:
        present = self._given.keys() & names
        self._read |= present
        return next((name for name in reversed(self._given) if name in present), None)

    def values(self, *names: str) -> list[str]:
        return self._given[name][1] if (name := self._last(names)) else []

    def text(self, *names: str) -> str | None:
        return next(iter(self.values(*names)), None)

    def switch(self, *names: str, default: bool = False) -> bool:
        negations = [f"no-{name}" for name in names]
        if (name := self._last([*names, *negations])) is None:
            return default
        return name in names and (self.text(name) or "").lower() not in ("false", "0")

    def is_known(self, *names: str) -> bool:
        return bool(_SIZE.fullmatch(self.text(*names) or ""))

    def size(self, *names: str, automatic: tuple[str, ...] = ()) -> int | None:
        """None if it is not given, or is one of the values with which the framework chooses."""
        if (name := self._last(names)) is None or (value := self.text(name) or "") in automatic:
            return None
        found = _SIZE.fullmatch(value)
        if found and (found[2] or "." not in value) and (size := int(float(found[1]) * _UNITS[found[2]])):
            return size
        raise self._refusal(name, "a whole number above 0")

    def choice(self, choices: Mapping[str, Choice], *names: str) -> Choice | None:
        if (name := self._last(names)) is None:
            return None
        if (value := (self.text(name) or "").lower()) not in choices:
            raise self._refusal(name, f"one of those that Axiscope plans: {', '.join(choices)}")
        return choices[value]

    def _refusal(self, name: str, wanted: str) -> AxiscopeError:
        flag, value = self.spelling(name), self.text(name) or ""
        if variable := re.search(r"\$\W*(\w+)", value):
            mend = "Write the value in its place" + f", or a line `{shown(variable[1])}=…` above" * ("(" not in value)
            return AxiscopeError(f"`{flag}` is `{shown(value)}`, which the text does not set. {mend}.")
        return AxiscopeError(f"`{flag}` {f'is `{shown(value)}`' if value else 'has no value'}. It must be {wanted}.")
