"""Recognises `total = total + term` and its relatives, and turns them into reductions."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from axiscope.ir.arithmetic import BITWISE, call, cast, identity_of, reduce, select, subtract
from axiscope.ir.expression import Affine, Apply, Const, Expr, Load, Var, loads_in
from axiscope.ir.types import DTYPES, FLOATS, INTEGERS

_COMBINERS = ("add", "multiply", "maximum", "minimum", *BITWISE)
_LOGICAL = {"or": "maximum", "and": "minimum"}


class Update(NamedTuple):
    combiner: str
    term: Expr


def find_update(value: Expr, total: Load) -> Update | None:
    """`value` as `combiner(total, term)`. The caller checks that the term does not use the total again."""
    for combiner in _COMBINERS[: 4 if value.dtype in FLOATS else None]:
        if (term := _term(value, total, combiner)) is not None:
            return Update(combiner, term)
    return None


@lru_cache(maxsize=1 << 12)
def _term(value: Expr, total: Expr, combiner: str) -> Expr | None:
    identity = identity_of(combiner, value.dtype)
    if value is total:
        return identity
    match value:
        case Affine(terms=terms) if combiner == "add" and (total, 1) in terms:
            return subtract(value, total)
        case Apply(function="select", arguments=(condition, chosen, otherwise)):
            first, second = _term(chosen, total, combiner), _term(otherwise, total, combiner)
            return select(condition, first, second) if first and second else None
        case Apply(function="subtract", arguments=(left, right)) if combiner == "add":
            rest = _term(left, total, combiner)
            return rest and (call("negative", right) if rest is identity else subtract(rest, right))
        case Apply(function="cast", arguments=(wide,)) if _is_harmless(wide.dtype, value.dtype, combiner):
            rest = _term(wide, cast(total, wide.dtype), combiner)
            return rest and cast(rest, value.dtype)
        case Apply(function=function, arguments=(left, right)):
            if combiner == (_LOGICAL.get(function, function) if value.dtype == "bool" else function):
                inner = total if isinstance(total, Load) else total.children[0]
                with_total, other = (left, right) if inner in loads_in(left) else (right, left)
                rest = _term(with_total, total, combiner)
                return rest and (other if rest is identity else call(function, rest, other))
    return None


def _is_harmless(wide: str, narrow: str, combiner: str) -> bool:
    """Whether narrowing each term gives what narrowing each running total does, up to rounding."""
    wraps = wide in INTEGERS and narrow in INTEGERS and combiner in ("add", "multiply", *BITWISE)
    return (wraps or (wide in FLOATS and narrow in FLOATS)) and DTYPES[wide].itemsize > DTYPES[narrow].itemsize


def accumulate(combiner: str, initial: Expr, loops: Sequence[Var], guard: Expr, term: Expr) -> Expr:
    """`initial`, combined with `term` at each step of `loops` where `guard` holds."""
    identity = identity_of(combiner, term.dtype)
    element = select(guard, term, identity)
    if initial is identity:
        return reduce(combiner, loops, element)
    if isinstance(initial, Const) and combiner in ("maximum", "minimum"):
        # TVM starts a maximum from the least finite float. Inside, that leaves a reduction that can be split.
        return reduce(combiner, loops, call(combiner, element, initial))
    return call(combiner, initial, reduce(combiner, loops, element))
