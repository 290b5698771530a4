"""A loop nest as a flat list of stores, and the inverse of a store's indices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from axiscope.ir.arithmetic import affine, bounds, const, floor_divide, floor_mod, subtract, terms_of
from axiscope.ir.expression import Apply, Const, Expr, Load, Var
from axiscope.ir.graph import Span
from axiscope.ir.types import TensorType


@dataclass(eq=False)
class Buffer:
    name: str
    type: TensorType
    span: Span
    argument: int | None = None  # its place among the function's parameters; None for a temporary
    is_input: bool = False
    is_local: bool = False  # held in registers, so it is no tensor of the graph
    stores: int = 0


class Read(NamedTuple):
    """A buffer as it is after its first `stores` stores, seen from inside `loops`."""

    buffer: Buffer
    stores: int
    loops: tuple[Var, ...]


@dataclass(frozen=True, eq=False)
class Write:
    """`buffer[indices] = value` wherever `guard` holds, inside `loops`."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr
    guard: Expr
    loops: tuple[Var, ...]
    first_step_of: frozenset[Var]  # under `T.init`: the loops whose first step alone runs it
    span: Span


@dataclass(eq=False)
class Nest:
    """The `operand` of each load is a position in `reads`, and `guards` has the conditions under which it runs."""

    buffers: list[Buffer] = field(default_factory=list)
    stores: list[Write] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)
    guards: dict[Load, dict[Expr, None]] = field(default_factory=dict)


def invert(indices: Sequence[Expr], position: Sequence[Expr]) -> dict[Var, Expr]:
    """The value that a loop must have for `indices` to equal `position`, for each loop that they determine.

    `[8*a + b, f // 4, f % 4]` at `[x, y, z]` gives `a = x // 8`, `b = x % 8` and `f = 4*y + z`.
    Whether any iteration reaches `position` is the caller's to check.
    """
    known: dict[Expr, Expr] = {}
    equations, size = dict(zip(indices, position, strict=True)), -1
    while size < len(known):
        size = len(known)
        for index, value in equations.items():
            _decode(index, value, known)
        for index, value in _join_digits(known).items():
            _decode(index, value, known)
    return {atom: value for atom, value in known.items() if isinstance(atom, Var)}


def _decode(index: Expr, value: Expr, known: dict[Expr, Expr]) -> None:
    """Read the unknown terms of `index` out of `value`, if each outweighs all the smaller ones together."""
    terms, offset = terms_of(index)
    rest = affine([(value, 1), *((known[atom], -factor) for atom, factor in terms if atom in known)], -offset)
    unknown = [(atom, factor, *bounds(atom)) for atom, factor in terms if atom not in known]
    reach = 0
    for _, factor, low, high in reversed(unknown):
        if abs(factor) <= reach:
            return
        reach += abs(factor) * (high - low)
    rest = subtract(rest, const(sum(factor * (low if factor > 0 else high) for _, factor, low, high in unknown)))
    for atom, factor, low, high in unknown:
        steps, rest = floor_divide(rest, abs(factor)), floor_mod(rest, abs(factor))
        known[atom] = affine([(steps, 1)], low) if factor > 0 else affine([(steps, -1)], high)


def _digit(atom: Expr) -> tuple[Expr, int, float]:
    """`(whole, low, high)` such that `atom` is `whole % high // low`."""
    match atom:
        case Apply(function="floor_divide" | "floor_mod", arguments=(inner, Const(value=int(divisor)))) if divisor > 0:
            whole, low, high = _digit(inner)
            if high != math.inf and high % (low * divisor):
                whole, low, high = inner, 1, math.inf
            return (whole, low * divisor, high) if atom.function == "floor_divide" else (whole, low, low * divisor)
    return atom, 1, math.inf


def _join_digits(known: dict[Expr, Expr]) -> dict[Expr, Expr]:
    """The value of each fused loop whose digits are all known."""
    digits: dict[Expr, dict[float, tuple[float, Expr]]] = {}
    for atom, value in known.items():
        whole, low, high = _digit(atom)
        if high > low:
            digits.setdefault(whole, {})[low] = high, value
    joined = {}
    for whole, found in digits.items():
        place, terms = float(1), []
        while place in found:
            terms.append((found[place][1], int(place)))
            place = found[place][0]
        if place == math.inf:
            joined[whole] = affine(terms)
    return joined
