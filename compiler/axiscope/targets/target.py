"""Targets: where an op runs."""

import re
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, Self

from axiscope.errors import AxiscopeError
from axiscope.targets.backend import Backend
from axiscope.targets.registry import backend_of

_SPELLING = re.compile(r"\s*([\w.-]+)\s*(?::\s*([0-9]{1,4})\s*)?")
_entered: ContextVar[tuple["Target", ...]] = ContextVar("targets", default=())


class Target:
    """`llvm`, `cuda:1` and so on. `cuda` equals `cuda:0`. Inside `with target:`, generic functions dispatch on it."""

    def __init__(self, name: "str | Target") -> None:
        found = _SPELLING.fullmatch(str(name))
        if not found:
            raise AxiscopeError(f"`{str(name)[:80]}` is not a target. Write one like `llvm`, `cuda` or `cuda:1`.")
        self.kind, self.index = found[1].lower(), int(found[2] or 0)
        self.backend: Backend = backend_of(self.kind)
        if self.index and not self.backend.has_own_memory:
            raise AxiscopeError(f"`{self.kind}` runs on this machine's CPU, so it takes no number.")
        self._name = f"{self.kind}:{self.index}" if found[2] and self.backend.has_own_memory else self.kind

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys that generic functions and strategies dispatch on, most specific first."""
        return self.backend.keys

    @property
    def limits(self) -> Mapping[str, int]:
        """What its kernels may use, such as threads and shared memory."""
        return self.backend.limits()

    @staticmethod
    def current() -> "Target | None":
        """The innermost target that this thread has entered."""
        return next(reversed(_entered.get()), None)

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.set(_entered.get()[:-1])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Target) and (self.kind, self.index) == (other.kind, other.index)

    def __hash__(self) -> int:
        return hash((self.kind, self.index))

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"Target({self._name!r})"


def processors_of(target: Target) -> list[dict[str, Any]]:
    """All that are attached of a target's kind. It is refused if its own is not among them."""
    attached = target.backend.attached()
    if target.index >= len(attached):
        raise AxiscopeError(f"There is no {target}: this machine has {len(attached)} of that kind, numbered from 0.")
    return attached
