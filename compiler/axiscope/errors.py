"""The one exception that Axiscope raises for anything it refuses."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

_LONGEST_MESSAGE = 10_000  # a message may quote a user's text, of any length
_LONGEST_WORD, _MOST_WORDS = 200, 10_000  # comparing takes time quadratic in the length of a word


class AxiscopeError(Exception):
    """A refusal. `line` and `column` count from 1 and are None where there is no source."""

    def __init__(self, message: str, line: int | None = None, column: int | None = None) -> None:
        if len(message) > _LONGEST_MESSAGE:
            message = f"{message[: _LONGEST_MESSAGE // 4]} … {message[-_LONGEST_MESSAGE // 4 :]}"
        super().__init__(message, line, column)
        self.message = message
        self.line = line
        self.column = column

    def __str__(self) -> str:
        if self.line is None:
            return self.message
        column = "" if self.column is None else f", column {self.column}"
        return f"line {self.line}{column}: {self.message}"


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    """Puts what was being read before a refusal, which stays of its kind."""
    try:
        yield
    except AxiscopeError as error:
        raise type(error)(f"{subject}: {error.message.removesuffix('.')}.") from error.__cause__


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known names, with a leading space, or nothing."""
    names = list(islice(known, _MOST_WORDS))
    nearest = [name for name in names if name.endswith(f".{word}")][:1]  # a tensor is often called by its last parts
    nearest = nearest or difflib.get_close_matches(word[:_LONGEST_WORD], names, n=3, cutoff=0.5)
    return f" Did you mean {' or '.join(f'`{name}`' for name in nearest)}?" if nearest else ""
