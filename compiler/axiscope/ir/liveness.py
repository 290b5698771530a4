"""What is needed, and for how long. Predicted memory, the search and a run's buffers all go by this."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, Protocol, Self, TypeVar


class _Reader(Protocol):
    @property
    def operands(self) -> Sequence[Self]: ...


Item = TypeVar("Item", bound=_Reader)
Value = TypeVar("Value", bound=Hashable)


def live(items: Sequence[Item], wanted: Iterable[Item]) -> list[Item]:
    """Of a graph's nodes or a sharded program's steps, those that are `wanted` and all that they read, in order."""
    needed = set(wanted)
    for item in reversed(items):
        if item in needed:
            needed.update(item.operands)
    return [item for item in items if item in needed]


class Lifetime(NamedTuple):
    """The first and the last moment at which a value is in memory."""

    first: int
    last: int


def lifetimes(
    moments: Sequence[Iterable[Value]], given: Iterable[Value] = (), kept: Iterable[Value] = ()
) -> dict[Value, Lifetime]:
    """Each moment lists what it reads and writes. A value lives from the first that names it to the last.

    What the caller has `given` is there throughout, and what is `kept` for the caller stays until the end.
    """
    first: dict[Value, int] = {}
    last: dict[Value, int] = {}
    for moment, values in enumerate(moments):
        for value in values:
            first.setdefault(value, moment)
            last[value] = moment
    end = max(len(moments) - 1, 0)
    last |= dict.fromkeys(kept, end)
    found = {value: Lifetime(moment, last[value]) for value, moment in first.items()}
    return found | dict.fromkeys(given, Lifetime(0, end))
