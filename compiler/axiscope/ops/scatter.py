"""Scatter, the mirror of a lookup: each element is the sum of the terms whose index, which is data, names it.

    result[row, column] = sum(token) (terms[token, column] if ids[token] == row else 0)

It may be a product, a maximum or a minimum too, and an index outside the rows names none of them.
As an index form it is split like any other reduction. Cost and kernels know that each term counts for one row only.
"""

from functools import lru_cache
from typing import NamedTuple

from axiscope.ir.arithmetic import call, const, identity_of, reduce, select, variable
from axiscope.ir.conditions import both, conjuncts
from axiscope.ir.expression import INDEX, Apply, Const, Expr, Reduce, Var, loads_in
from axiscope.ir.form import Form, spatial_loops
from axiscope.ir.types import Shape
from axiscope.ops.attention import uncast
from axiscope.ops.registry import Result, Tensor, define, expect, normalize_axis, replaced

SCATTER = "scatter"


@define("scatter_elements")
def scatter_elements(positions: Tensor, terms: Tensor, *, axis: int, size: int, combiner: str) -> Result:
    """The mirror of `gather_elements`. The result has `size` rows along `axis`."""
    expect(positions.dtype == INDEX and positions.shape == terms.shape, "each term needs an int64 position")
    axis = normalize_axis(axis, terms.rank)
    shape = (*terms.shape[:axis], size, *terms.shape[axis + 1 :])
    loops, term = spatial_loops(shape), variable("k", terms.shape[axis])
    place = replaced(loops, {axis: term})
    return shape, _combined(combiner, [term], call("equal", positions(*place), loops[axis]), terms(*place))


@define("scatter_nd")
def scatter_nd(positions: Tensor, terms: Tensor, *, sizes: Shape, combiner: str) -> Result:
    """The mirror of `gather_nd`. The result's first axes have `sizes`, and the others are those of a term."""
    leading = positions.shape[:-1]
    fits = positions.dtype == INDEX and positions.shape[-1:] == (len(sizes),) and terms.shape[: len(leading)] == leading
    expect(fits, "each term needs an int64 position")
    shape = (*sizes, *terms.shape[len(leading) :])
    loops, term = spatial_loops(shape), [variable(f"k{axis}", size) for axis, size in enumerate(leading)]
    named = both(*(call("equal", positions(*term, const(axis)), loops[axis]) for axis in range(len(sizes))))
    return shape, _combined(combiner, term, named, terms(*term, *loops[len(sizes) :]))


def _combined(combiner: str, loops: list[Var], named: Expr, term: Expr) -> Expr:
    allowed = ("maximum", "minimum") if term.dtype == "bool" else ("add", "multiply", "maximum", "minimum")
    expect(combiner in allowed, f"they cannot be combined by `{combiner}`")
    return reduce(combiner, loops, select(named, term, identity_of(combiner, term.dtype)))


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
        case [(total, Apply(function="select", arguments=(named, term, otherwise)))]:
            picks = tuple(pick for condition in conjuncts(named) if (pick := _pick(condition, total)))
            read = frozenset[Var]().union(term.variables, *(pick.given.variables for pick in picks))
            rows = tuple(
                row for row in form.loops if row not in read and any(row in name.variables for _, name in picks)
            )
            neutral = identity_of(total.combiner, total.dtype)
            is_neutral = isinstance(other := uncast(otherwise), Const) and other.value == neutral.value
            return Scatter(total, rows, picks) if rows and is_neutral else None
    return None


def _pick(condition: Expr, total: Reduce) -> Pick | None:
    match condition:
        case Apply(function="equal", arguments=(index, name)) if index.dtype == INDEX and loads_in(index):
            return Pick(index, name) if name.variables.isdisjoint(total.loops) else None
    return None
