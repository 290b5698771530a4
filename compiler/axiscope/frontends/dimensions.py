"""Gives sizes to symbolic dimensions."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from axiscope.errors import AxiscopeError, did_you_mean
from axiscope.ir.graph import Diagnostic

DEFAULT_SIZE = 128


class Dimensions:
    """The request's `dims`, and a record of which of them a program uses."""

    def __init__(self, given: Mapping[str, int]) -> None:
        self._given = given
        self.bound: dict[str, int] = {}

    def is_given(self, name: str) -> bool:
        return name in self._given

    def size(self, name: str, default: int = DEFAULT_SIZE, may_be_zero: bool = False) -> int:
        if self._given.get(name) == 0 and not may_be_zero and name not in self.bound:
            raise AxiscopeError(f"The dimension `{name}` must be positive. Only a decoder's past may be empty.")
        return self.bound.setdefault(name, self._given.get(name, default))

    @contextmanager
    def suspected(self) -> Iterator[None]:
        """Add the assumed sizes to any refusal, since they may be its cause: a model has only so many positions."""
        try:
            yield
        except AxiscopeError as error:
            assumed = ", ".join(f"`{name}` = {size}" for name, size in self.bound.items() if name not in self._given)
            if not assumed:
                raise
            hint = f"These dimensions were not given, and may need other sizes: {assumed}."
            raise AxiscopeError(f"{error.message} {hint}", error.line, error.column) from None

    def finish(self) -> list[Diagnostic]:
        """Refuse a given name that the program lacks, and note each size that was assumed."""
        for name in self._given:
            if name not in self.bound:
                known = f"It has {', '.join(f'`{other}`' for other in self.bound)}." if self.bound else "It has none."
                raise AxiscopeError(f"The program has no dimension `{name}`. {known}{did_you_mean(name, self.bound)}")
        return [
            Diagnostic("note", "dimension", f"The dimension `{name}` was given no size, so it is {size}.")
            for name, size in self.bound.items()
            if name not in self._given
        ]
