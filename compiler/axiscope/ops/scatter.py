"""Scatter, the mirror of a lookup: each element is the sum of the terms whose index, which is data, names it.

    result[row, column] = sum(token) (terms[token, column] if ids[token] == row else 0)

As an index form it is split like any other sum. Cost and kernels know that each term counts for one row only.
"""

from functools import lru_cache
from typing import NamedTuple

from axiscope.ir.conditions import conjuncts
from axiscope.ir.expression import INDEX, Apply, Const, Expr, Reduce, Var, loads_in
from axiscope.ir.form import Form
from axiscope.ops.attention import uncast

SCATTER = "scatter"


class Pick(NamedTuple):
    """A term counts only where the index `given` to it is the row's `name`: on a device, its place in the whole."""

    given: Expr
    name: Expr


class Scatter(NamedTuple):
    total: Reduce
    rows: tuple[Var, ...]  # the result's loops that data picks from
    picks: tuple[Pick, ...]


@lru_cache(maxsize=1 << 10)
def scatter_of(form: Form) -> Scatter | None:
    """Of an op's form, or of a kernel's, into which views and elementwise ops may have been folded."""
    match [(total, uncast(total.body)) for total in form.reductions]:
        case [(Reduce(combiner="add") as total, Apply(function="select", arguments=(named, term, otherwise)))]:
            picks = tuple(pick for condition in conjuncts(named) if (pick := _pick(condition, total)))
            read = frozenset[Var]().union(term.variables, *(pick.given.variables for pick in picks))
            rows = tuple(
                row for row in form.loops if row not in read and any(row in name.variables for _, name in picks)
            )
            is_zero = isinstance(zero := uncast(otherwise), Const) and not zero.value
            return Scatter(total, rows, picks) if rows and is_zero else None
    return None


def _pick(condition: Expr, total: Reduce) -> Pick | None:
    match condition:
        case Apply(function="equal", arguments=(index, name)) if index.dtype == INDEX and loads_in(index):
            return Pick(index, name) if name.variables.isdisjoint(total.loops) else None
    return None
