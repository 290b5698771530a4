"""Checks a script's arguments against the signature of the Python function that implements the call."""

import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from axiscope.errors import AxiscopeError, did_you_mean
from axiscope.frontends.script.left_out import LEFT_OUT, LeftOut
from axiscope.ir.arithmetic import bounds
from axiscope.ir.expression import Expr
from axiscope.ir.graph import Node
from axiscope.ir.types import INTEGERS

Integers = tuple[int, ...]
Tensors = tuple[Node, ...]
Function = TypeVar("Function", bound=Callable[..., Any])

_WORDS: dict[Any, str] = {
    Node: "a tensor",
    Tensors: "a tuple of tensors",
    Integers: "a list of whole numbers",
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    str: "a string",
    tuple: "a tuple",
    dict: "a dictionary",
    type(None): "None",
}
_MISMATCH = object()


class ShapeValue(tuple[int, ...]):
    """What `R.shape` gives. Its zeros are sizes, even to `R.reshape`."""


def describe(value: object) -> str:
    if isinstance(value, Node):
        return f"a tensor of {value.type}"
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    return f"`{value!r:.40}`" if isinstance(value, int | float | str | None) else "something else"


def _convert(value: Any, kind: Any, context: Any) -> Any:
    """`value` as a `kind`, or `_MISMATCH`. The context turns a constant into a tensor."""
    if kind is Any or type(value) is kind:
        return value
    if kind is Node:
        return context.constant(value) if isinstance(value, np.ndarray) else _MISMATCH
    if kind in (Integers, Tensors):
        items = [_convert(item, kind.__args__[0], context) for item in as_tuple(value)]
        return _MISMATCH if any(item is _MISMATCH for item in items) else tuple(items)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, Expr) and value.dtype in (*INTEGERS, "bool") and len(set(bounds(value))) == 1:
        value = bounds(value)[0]
    if kind is bool:
        return bool(value) if isinstance(value, int) and value in (0, 1) else _MISMATCH
    if kind is int and isinstance(value, bool):
        return _MISMATCH
    return value if isinstance(value, int | float if kind is float else kind) else _MISMATCH


def convert(value: Any, kinds: Sequence[Any], what: str, context: Any = None) -> Any:
    """`value` as the first of `kinds` that it fits."""
    for kind in kinds:
        if (converted := _convert(value, kind, context)) is not _MISMATCH:
            return converted
    if any(isinstance(item, LeftOut) for item in as_tuple(value)):
        raise AxiscopeError(f"{what} has no type that follows from the script. {LEFT_OUT}")
    raise AxiscopeError(f"{what} must be {' or '.join(_WORDS[kind] for kind in kinds)}, not {describe(value)}.")


def as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


class Signature:
    """A function whose first parameter is the reader, and whose other parameters are the script's."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name, self.function = name, function
        parameters = list(inspect.signature(function).parameters.values())[1:]
        named = [parameter for parameter in parameters if parameter.kind is not parameter.VAR_POSITIONAL]
        self._variadic = len(named) < len(parameters)
        self._positional = [parameter.name for parameter in named if parameter.kind is not parameter.KEYWORD_ONLY]
        self._required = [parameter.name for parameter in named if parameter.default is parameter.empty]
        self._kinds = {parameter.name: _alternatives(parameter.annotation) for parameter in named}

    def __call__(self, context: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        count = len(self._positional)
        if len(arguments) > count and not self._variadic:
            raise AxiscopeError(f"`{self.name}` takes at most {count} arguments, and has {len(arguments)}.")
        given = dict(zip(self._positional, arguments, strict=False))
        for name, value in keywords.items():
            if name not in self._kinds:
                hint = did_you_mean(name, self._kinds)
                raise AxiscopeError(f"The argument `{name}` of `{self.name}` is not supported.{hint}")
            if name in given:
                raise AxiscopeError(f"`{self.name}` is given `{name}` twice.")
            given[name] = value
        for name in self._required:
            if name not in given:
                raise AxiscopeError(f"`{self.name}` needs the argument `{name}`.")
        for name, value in given.items():
            if type(value) not in self._kinds[name]:
                given[name] = convert(value, self._kinds[name], f"`{name}` of `{self.name}`", context)
        try:
            if len(arguments) > count:
                return self.function(context, *map(given.pop, self._positional), *arguments[count:], **given)
            return self.function(context, **given)
        except AxiscopeError as error:
            if error.line is None and not error.message.endswith((".", "?")):  # a clause, as the lowering gives
                raise AxiscopeError(f"`{self.name}`: {error.message}.") from None
            raise


def _alternatives(annotation: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(annotation) in (types.UnionType, typing.Union)
    return typing.get_args(annotation) if is_union else (annotation,)


class Table(dict[str, Signature]):
    """The calls that one part of the language knows, by name."""

    def define(self, *names: str) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            self.update({name: Signature(name, function) for name in names})
            return function

        return register
