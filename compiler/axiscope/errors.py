"""The one exception that Axiscope raises for anything it refuses."""

import difflib
from collections.abc import Iterable


class AxiscopeError(Exception):
    """A refusal. `line` and `column` count from 1 and are None where there is no source."""

    def __init__(self, message: str, line: int | None = None, column: int | None = None) -> None:
        super().__init__(message, line, column)
        self.message = message
        self.line = line
        self.column = column

    def __str__(self) -> str:
        if self.line is None:
            return self.message
        column = "" if self.column is None else f", column {self.column}"
        return f"line {self.line}{column}: {self.message}"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known names, with a leading space, or nothing."""
    nearest = difflib.get_close_matches(word, list(known), n=3, cutoff=0.5)
    return f" Did you mean {' or '.join(f'`{name}`' for name in nearest)}?" if nearest else ""
