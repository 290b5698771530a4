"""Generic functions: one name, and an implementation for each kind of target."""

import functools
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, NamedTuple

from axiscope.errors import AxiscopeError
from axiscope.targets.target import Target

Function = Callable[..., Any]


class Override(NamedTuple):
    generic: "GenericFunc"
    key: str
    function: Function


# Innermost last. A context variable belongs to its thread, so no other request sees them.
overrides: ContextVar[tuple[Override, ...]] = ContextVar("overrides", default=())


class GenericFunc:
    """Calls what is registered for the first key of the current target that has anything, or else the default."""

    def __init__(self, default: Function) -> None:
        functools.update_wrapper(self, default, updated=())
        self._default = default
        self._registered: dict[str, Function] = {}

    def register(
        self, keys: str | Target | Iterable[str], allow_override: bool = False
    ) -> Callable[[Function], Function]:
        """A decorator that adds an implementation for one or more target keys, and returns it unchanged."""
        wanted = [keys] if isinstance(keys, str) else [keys.kind] if isinstance(keys, Target) else list(keys)

        def decorate(function: Function) -> Function:
            taken = [key for key in wanted if key in self._registered]
            if taken and not allow_override:
                raise AxiscopeError(
                    f"`{taken[0]}` has an implementation already. Pass allow_override=True to replace it."
                )
            self._registered |= dict.fromkeys(wanted, function)
            return function

        return decorate

    def get_packed_func(self) -> Function:
        """The implementation that a call would use now."""
        target = Target.current()
        keys = target.keys if target else ()
        for generic, key, function in reversed(overrides.get()):
            if generic is self and key in keys:
                return function
        return next((self._registered[key] for key in keys if key in self._registered), self._default)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.get_packed_func()(*arguments, **keywords)


def generic_func(default: Function) -> GenericFunc:
    """Make a function dispatch on `Target.current()`. It is itself the default."""
    return GenericFunc(default)
