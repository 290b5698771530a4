"""The `sort` step: kernels of their own put a scatter's terms in the order of their rows, so that a row sums one run.

    ids      5 2 5 0 2            order    3 1 4 0 2
    row      0 1 2 3 4 5          first    0 1 1 3 3 3
                                  end      1 1 3 3 3 5

It is a merge sort with a kernel for each round, in which each place searches for the term that lands there. So it
needs no atomics. It is stable, and so a row adds its terms in the same order on every target and in every run.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from axiscope.ir.arithmetic import (
    add,
    affine,
    call,
    cast,
    const,
    floor_divide,
    floor_mod,
    identity_of,
    is_within,
    reduce,
    rewrite,
    select,
    subtract,
    unflatten,
    variable,
)
from axiscope.ir.bisection import count_while
from axiscope.ir.conditions import FALSE, both
from axiscope.ir.expression import INDEX, Expr, Load, Var
from axiscope.ir.form import Form, spatial_loops
from axiscope.kernels.loop_ir import substituted
from axiscope.ops.scatter import Scatter, scatter_of

WORTH_SORTING = 1 << 22  # steps of the plain loops, which take less time than compiling the sort does
LEAST_ROWS = 8
_PLACE = "int32"


class Sorted(NamedTuple):
    tables: tuple[Form, ...]  # each one's result is one more operand of the rest, and of `form`
    form: Form
    between: tuple[Expr, Expr]  # the turns of its sum outside which no term counts

    def is_steady_along(self, axis: Var) -> bool:
        return all(axis not in end.variables for end in self.between)


def _terms(found: Scatter) -> int:
    return math.prod(loop.extent for loop in found.total.loops)


def can_sort(form: Form) -> bool:
    found = scatter_of(form)
    return found is not None and 1 < _terms(found) < 2**30 and not form.has_checks


def is_worth_sorting(form: Form) -> bool:
    if not (found := scatter_of(form)) or not can_sort(form):
        return False
    return math.prod(row.extent for row in found.rows) >= LEAST_ROWS and form.size * _terms(found) >= WORTH_SORTING


@lru_cache(maxsize=1 << 8)
def with_sorted_terms(form: Form) -> Sorted:
    found = scatter_of(form)
    assert found is not None
    return _Sorter(form, found).run()


def _precedes(left: Sequence[Expr], right: Sequence[Expr], or_equals: Expr = FALSE) -> Expr:
    """As tuples compare."""
    result = or_equals
    for ours, theirs in zip(left[::-1], right[::-1], strict=True):
        is_less = call("less", ours, theirs)
        result = is_less if result is FALSE else call("or", is_less, both(call("equal", ours, theirs), result))
    return result


class _Sorter:
    def __init__(self, form: Form, found: Scatter) -> None:
        self.form, self.found, self.terms = form, found, _terms(found)
        self.operands, self.tables = form.operands, list[Form]()
        self.place = variable("place", self.terms)
        self.order: Expr = self.place  # the number of the term at `place`

    def run(self) -> Sorted:
        for power in range((self.terms - 1).bit_length()):
            self.order = self.table(self.merged(1 << power), self.place, self.terms - 1)
        side, names = variable("side", 2), [pick.name for pick in self.found.picks]

        def is_before(place: Expr) -> Expr:
            return both(call("less", place, self.terms), _precedes(self.key(place), names, call("less", 0, side)))

        ends = self.table(count_while(is_before, self.terms), side, self.terms)
        first, end = (rewrite(ends, {side: const(number)}) for number in range(2))
        total, is_own = self.found.total, both(call("less_equal", first, self.place), call("less", self.place, end))
        term = select(is_own, self.of_term(total.body, self.place), identity_of(total.combiner, total.dtype))
        body = substituted(self.form.body, {total: reduce(total.combiner, [self.place], term)})
        return Sorted(tuple(self.tables), Form(self.operands, self.form.shape, body), (first, end))

    def table(self, value: Expr, last: Var, most: int) -> Expr:
        """Stores an index from 0 to `most`, along `last` and whichever of the result's loops it depends on."""
        axes = (*(axis for axis in self.form.loops if axis in value.variables), last)
        shape, number = tuple(axis.extent for axis in axes), len(self.operands)
        body = rewrite(value, dict(zip(axes, spatial_loops(shape), strict=True)))
        self.tables.append(Form(self.operands, shape, cast(body, _PLACE)))
        self.operands += (self.tables[-1].result,)
        # The clamp changes nothing, and lets range analysis prove accesses in bounds.
        return _clamped(cast(Load(_PLACE, number, axes), INDEX), most)

    def term(self, place: Expr) -> Expr:
        return rewrite(self.order, {self.place: _clamped(place, self.terms - 1)})

    def of_term(self, value: Expr, place: Expr) -> Expr:
        loops = self.found.total.loops
        return rewrite(
            value, dict(zip(loops, unflatten(self.term(place), tuple(loop.extent for loop in loops)), strict=True))
        )

    def key(self, place: Expr) -> list[Expr]:
        return [self.of_term(pick.given, place) for pick in self.found.picks]

    def merged(self, width: int) -> Expr:
        """The term at `place`, once each two neighbouring runs of `width` have become one."""
        left, before = affine([(floor_divide(self.place, 2 * width), 2 * width)]), floor_mod(self.place, 2 * width)
        end = call("minimum", add(left, 2 * width), self.terms)

        def rival(taken: Expr) -> Expr:
            """The right run's next place, if `taken` of the terms before this one come from the left run."""
            return subtract(add(left, add(before, width)), taken)

        def goes_first(taken: Expr, other: Expr) -> Expr:
            """Whether the left run has a term after `taken`, and that goes before the right run's at `other`."""
            is_not_later = call("not", _precedes(self.key(other), self.key(add(left, taken))))
            return both(call("less", taken, width), call("or", call("less_equal", end, other), is_not_later))

        taken = count_while(lambda n: both(call("less", n, before), goes_first(n, subtract(rival(n), 1))), width)
        return self.term(select(goes_first(taken, rival(taken)), add(left, taken), rival(taken)))


def _clamped(index: Expr, most: int) -> Expr:
    return index if is_within(index, most + 1) else call("minimum", call("maximum", index, 0), most)
