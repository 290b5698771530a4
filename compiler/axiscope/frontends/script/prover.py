"""Decides conditions on loop variables: by their ranges where that is enough, and else by trying every value."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from axiscope.errors import AxiscopeError
from axiscope.ir.arithmetic import call
from axiscope.ir.conditions import conjuncts, evidently_implies, margin
from axiscope.ir.expression import Affine, Apply, Const, Expr, Load, Var
from axiscope.ir.types import FLOATS

MAX_POINTS = 2**22  # combinations of loop values in one proof
MAX_WORK = 2**29  # operations on such points in all the proofs of a script
_STEP = 2**10  # what visiting one expression costs, in those operations

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "floor_divide", "maximum", "minimum")},
    **{name: getattr(np, name) for name in ("negative", "abs", "less", "less_equal", "equal", "not_equal")},
    **{name: getattr(np, f"bitwise_{name}") for name in ("and", "or", "xor", "not")},
    "floor_mod": np.mod,
    "remainder": np.fmod,
    "divide": lambda left, right: (left - np.fmod(left, right)) // right,
    "select": np.where,
    "cast": lambda value: value,
}


@lru_cache(maxsize=1 << 14)
def is_static(value: Expr) -> bool:
    """Whether an integer or a condition follows from the loop variables alone, by integer arithmetic."""
    if isinstance(value, Load) or value.dtype in FLOATS:
        return False
    return (not isinstance(value, Apply) or value.function in _FUNCTIONS) and all(map(is_static, value.children))


class Prover:
    def __init__(self) -> None:
        self._work = 0

    def spend(self, expressions: int, points: int = 0) -> None:
        self._work += expressions * (_STEP + points)
        if self._work > MAX_WORK:
            raise AxiscopeError("The loop nests take too long to check. Use fewer stores or simpler indices.")

    def implies(self, guard: Expr, goal: Expr) -> bool:
        """Whether `goal` is known to hold wherever `guard` does. False also where there is too much to try."""
        facts = conjuncts(guard)
        for part in conjuncts(goal):
            self.spend(2 * (len(facts) + 1))
            if not evidently_implies(guard, part) and not self._holds_everywhere(facts, _cancelled(part)):
                return False
        return True

    def _holds_everywhere(self, facts: list[Expr], goal: Expr) -> bool:
        # Leaving a fact out is safe, so the fewest loops are tried first.
        unknowns, tried = _unknowns(goal), None
        for _ in range(3):
            chosen = [fact for fact in facts if _unknowns(fact) <= unknowns]
            if chosen != tried and self._try(chosen, goal, unknowns):
                return True
            tried = chosen
            unknowns = unknowns.union(*(own for own in map(_unknowns, facts) if own & unknowns))
        return any(self._try([], call("not", fact), _unknowns(fact)) for fact in facts)

    def _try(self, facts: list[Expr], goal: Expr, unknowns: frozenset[Expr]) -> bool:
        ranges = {unknown: unknown.extent if isinstance(unknown, Var) else 2 for unknown in unknowns}
        points = math.prod(ranges.values())
        if points > MAX_POINTS:
            return False
        grids = np.ix_(*map(np.arange, ranges.values()))
        values = {unknown: grid.astype(unknown.dtype) for unknown, grid in zip(ranges, grids, strict=True)}
        with np.errstate(all="ignore"):
            failing = ~self._evaluate(goal, values)
            for fact in facts:
                failing = failing & self._evaluate(fact, values)
        self.spend(len(facts), points)
        return not failing.any()

    def _evaluate(self, part: Expr, values: dict[Expr, Any]) -> Any:
        if part not in values:
            arguments = [self._evaluate(child, values) for child in part.children]
            if isinstance(part, Affine):
                products = (value * _wrapped(factor) for value, (_, factor) in zip(arguments, part.terms, strict=True))
                result = sum(products, _wrapped(part.offset))
            else:
                result = _FUNCTIONS[part.function](*arguments) if isinstance(part, Apply) else _value(part)
            values[part] = np.asarray(result).astype(part.dtype, copy=False)
            self.spend(max(len(arguments), 1), 2 * values[part].size)
        return values[part]


def _value(part: Expr) -> float:
    assert isinstance(part, Const)
    return part.value


def _wrapped(number: int) -> np.int64:
    return np.int64((number + 2**63) % 2**64 - 2**63)


def _cancelled(condition: Expr) -> Expr:
    """The same comparison, without the loops that appear alike on both sides."""
    room = margin(condition)
    return condition if room is None else call("less_equal", 0, room)


@lru_cache(maxsize=1 << 14)
def _unknowns(condition: Expr) -> frozenset[Expr]:
    """Its loop variables, and its tests of data, each of which may come out either way."""
    if is_static(condition):
        return frozenset(condition.variables)
    if isinstance(condition, Apply) and condition.function in ("and", "or", "not"):
        return frozenset[Expr]().union(*map(_unknowns, condition.arguments))
    return frozenset([condition])
