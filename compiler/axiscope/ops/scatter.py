"""Scatter, the mirror of a lookup: each element is the sum of the terms whose index, which is data, names it.

    result[row, column] = sum(token) (terms[token, column] if ids[token] == row else 0)

As an index form it is split like any other sum. Cost and kernels know that each term counts for one row only.
"""

from functools import lru_cache
from typing import NamedTuple

from axiscope.ir.conditions import conjuncts
from axiscope.ir.expression import Apply, Const, Expr, Reduce, Var, loads_in, reductions_in
from axiscope.ir.form import Form

SCATTER = "scatter"


class Scatter(NamedTuple):
    total: Reduce
    rows: tuple[Var, ...]  # the result's loops that data picks from


@lru_cache(maxsize=1 << 10)
def scatter_of(form: Form) -> Scatter | None:
    match form.body:
        case Reduce(combiner="add", body=Apply(function="select", arguments=(named, term, Const(value=0)))) as total:
            rows = tuple(row for condition in conjuncts(named) if (row := _picked(condition, form)))
            if rows and term.variables.isdisjoint(rows) and not reductions_in(total.body):
                return Scatter(total, rows)
    return None


def _picked(condition: Expr, form: Form) -> Var | None:
    match condition:
        case Apply(function="equal", arguments=(index, Var() as row)) if row in form.loops and loads_in(index):
            return row if row not in index.variables else None
    return None
