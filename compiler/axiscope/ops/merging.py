"""One round of a merge sort, from which top-k and sorting are composed."""

from axiscope.ir.arithmetic import add, affine, call, const, select, subtract
from axiscope.ir.bisection import count_while
from axiscope.ir.conditions import both
from axiscope.ir.cut import ceil_divide
from axiscope.ir.expression import INDEX, Expr
from axiscope.ir.form import spatial_loops
from axiscope.ir.types import FLOATS
from axiscope.ops.registry import Result, Tensor, define, expect


@define("merge_runs")
def merge_runs(keys: Tensor, runs: Tensor, *, keep: int, descending: bool) -> Result:
    """Makes one of each two runs, and keeps its first `keep`. Each place searches for the element that lands there.

    `runs` is `[*outer, run, place]`, and holds positions along the last axis of `keys`, in the order of their keys.
    A run that is short ends in the size of that axis. NaN is the largest key, and of equal ones the earlier run's wins.
    """
    expect(
        keys.rank and runs.dtype == INDEX and runs.shape[:-2] == keys.shape[:-1] and runs.rank > 1, "they do not fit"
    )
    size, (count, width) = keys.shape[-1], runs.shape[-2:]
    expect(min(keep, width) > 0, "a run must not be empty")
    shape = (*keys.shape[:-1], ceil_divide(count, 2), min(2 * width, keep))
    *outer, pair, place = spatial_loops(shape)

    def position(side: int, at: Expr) -> Expr:
        run = affine([(pair, 2)], side)
        return select(both(call("less", run, count), call("less", at, width)), runs(*outer, run, at), const(size))

    def goes_first(left: Expr, right: Expr) -> Expr:
        low, high = (keys(*outer, each) for each in (left, right)[:: -1 if descending else 1])
        is_ordered = call("less_equal", low, high)
        is_ordered = call("or", is_ordered, call("not_equal", high, high)) if keys.dtype in FLOATS else is_ordered
        return both(call("less", left, size), call("or", call("less_equal", size, right), is_ordered))

    def is_before(at: Expr) -> Expr:
        """Whether the left run's element `at` lands before this place."""
        return both(call("less", at, place), goes_first(position(0, at), position(1, subtract(place, add(at, 1)))))

    taken = count_while(is_before, width)
    left, right = position(0, taken), position(1, subtract(place, taken))
    return shape, select(goes_first(left, right), left, right)
