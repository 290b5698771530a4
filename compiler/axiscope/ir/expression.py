"""Scalar expressions: the bodies of index forms and of loop nests.

Expressions are interned, so two equal ones are the same object and compare in constant time.
Build them with the functions of `arithmetic`, which simplify as they go.
"""

import dataclasses
import threading
import weakref
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

INDEX = "int64"
_table: "weakref.WeakValueDictionary[Any, Any]" = weakref.WeakValueDictionary()
_lock = threading.Lock()


class _Interned(type):
    def __call__(cls, *fields: Any) -> Any:
        # 0.0 equals -0.0 and NaN equals nothing, so floats are told apart by their text.
        key = (cls, *(field.hex() if isinstance(field, float) else field for field in fields))
        with _lock:
            found = _table.get(key)
            if found is None:
                found = _table[key] = super().__call__(*fields)
            return found


@dataclass(frozen=True, eq=False)
class Expr(metaclass=_Interned):
    dtype: str

    @property
    def children(self) -> tuple["Expr", ...]:
        return ()

    @cached_property
    def variables(self) -> frozenset["Var"]:
        """The loop variables that the value depends on."""
        return frozenset[Var]().union(*(child.variables for child in self.children))

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process interns it again."""
        return type(self), tuple(getattr(self, field.name) for field in dataclasses.fields(self))


@dataclass(frozen=True, eq=False)
class Const(Expr):
    value: int | float


@dataclass(frozen=True, eq=False)
class Var(Expr):
    """A loop variable that runs over `range(extent)`."""

    name: str
    extent: int

    @cached_property
    def variables(self) -> frozenset["Var"]:
        return frozenset([self])


@dataclass(frozen=True, eq=False)
class Affine(Expr):
    """An index: the sum of `atom * coefficient` over `terms`, plus `offset`."""

    terms: tuple[tuple[Expr, int], ...]
    offset: int

    @property
    def children(self) -> tuple[Expr, ...]:
        return tuple(atom for atom, _ in self.terms)


@dataclass(frozen=True, eq=False)
class Apply(Expr):
    """One of the scalar functions listed in `arithmetic`."""

    function: str
    arguments: tuple[Expr, ...]

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.arguments


@dataclass(frozen=True, eq=False)
class Load(Expr):
    """An element of an operand. Outside the operand's shape it is zero, and no memory is read."""

    operand: int
    indices: tuple[Expr, ...]

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.indices


@dataclass(frozen=True, eq=False)
class Reduce(Expr):
    """`body` combined over all values of `loops` by "add", "multiply", "maximum", "minimum", "and", "or" or "xor"."""

    combiner: str
    loops: tuple[Var, ...]
    body: Expr

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.body,)

    @cached_property
    def variables(self) -> frozenset[Var]:
        return self.body.variables - set(self.loops)


def walk(root: Expr, known: Collection[Expr] = ()) -> Iterator[Expr]:
    """Each distinct subexpression once, children first. It does not enter those that are `known`."""
    seen = {root, *known}
    stack = [] if root in known else [(root, iter(root.children))]
    while stack:
        parent, children = stack[-1]
        child = next((child for child in children if child not in seen), None)
        if child is None:
            stack.pop()
            yield parent
        else:
            seen.add(child)
            stack.append((child, iter(child.children)))


def loads_in(root: Expr) -> list[Load]:
    return [part for part in walk(root) if isinstance(part, Load)]


def reductions_in(root: Expr) -> list[Reduce]:
    return [part for part in walk(root) if isinstance(part, Reduce)]


def checks_in(root: Expr) -> list[Apply]:
    return [part for part in walk(root) if isinstance(part, Apply) and part.function == "checked"]
