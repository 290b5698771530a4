"""Checked access to the values of a config.json."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from axiscope.errors import AxiscopeError
from axiscope.frontends.kinds import START_BYTES, refuse_other_kinds

MAX_SIZE = 2**24
MAX_JSON_BYTES = 32 * 2**20


def read_json(path: Path, name: str) -> dict[str, Any]:
    """The JSON object in a file, which messages call `name`."""
    if path.stat().st_size > MAX_JSON_BYTES:
        raise AxiscopeError(f"{name} passes the limit of {MAX_JSON_BYTES >> 20} MiB.")
    content = path.read_bytes()
    refuse_other_kinds(content[:START_BYTES], name, "json")
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        advice = "JSON has no comments, Markdown fences or trailing commas" if content.strip() else "The file is empty"
        raise AxiscopeError(f"{name} is not valid JSON: {error}. {advice}.") from None
    if not isinstance(document, dict):
        raise AxiscopeError(f"{name} must hold a JSON object.")
    return document


class Config:
    """A value that is left out takes `default`, or is refused if there is none. So does null, except in a flag.

    `names` has the file's own name for a key, where that differs.
    """

    def __init__(self, values: Mapping[str, Any], prefix: str = "", names: Mapping[str, str] | None = None) -> None:
        self.values, self.prefix, self._names = values, prefix, names or {}

    def name(self, key: str) -> str:
        return self._names.get(key, key)

    def get(self, key: str, default: Any = None) -> Any:
        value = self.values.get(key)
        return default if value is None else value

    def refusal(self, key: str, problem: str) -> AxiscopeError:
        shown = json.dumps(self.values[key], default=repr)[:80] if key in self.values else "missing"
        return AxiscopeError(f"The config's `{self.prefix}{self.name(key)}` is {shown}. {problem}.")

    def size(self, key: str, default: int | None = None, least: int = 1, most: int = MAX_SIZE) -> int:
        value = self.get(key, default)
        if type(value) not in (int, float) or not least <= value <= most or value % 1:
            raise self.refusal(key, f"It must be a whole number from {least} to {most:,}")
        return int(value)

    def number(self, key: str, default: float | None = None) -> float:
        value = self.get(key, default)
        if not is_positive(value):
            raise self.refusal(key, "It must be a positive number that float32 can hold")
        return float(value)

    def flag(self, key: str, default: bool = False) -> bool:
        value = self.values.get(key, default)
        if value not in (True, False, None):
            raise self.refusal(key, "It must be true or false")
        return bool(value)

    def choice(self, key: str, known: Collection[str], default: str | None = None) -> str:
        value = self.get(key, default)
        if not isinstance(value, str) or value not in known:
            raise self.refusal(key, f"Axiscope implements {', '.join(known)}")
        return value

    def section(self, key: str) -> dict[str, Any]:
        value = self.get(key, {})
        if not isinstance(value, Mapping):
            raise self.refusal(key, "It must be a JSON object")
        return dict(value)

    def inner(self, key: str) -> "Config":
        return Config(self.section(key), f"{self.prefix}{key}.")

    def names(self, key: str) -> list[str]:
        value = self.get(key, [])
        if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
            raise self.refusal(key, "It must be a list of names")
        return value

    def numbers(self, key: str) -> list[int]:
        value = self.get(key, [])
        if not isinstance(value, list) or not all(isinstance(each, int) for each in value):
            raise self.refusal(key, "It must be a list of whole numbers")
        return value


def is_positive(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 1e-37 < value < 1e38
