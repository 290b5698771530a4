"""A binary search as one expression."""

from collections.abc import Callable

from axiscope.ir.arithmetic import add, affine, cast, const
from axiscope.ir.expression import INDEX, Expr

WAYS = 4  # of one step of a search; with two, its expression would nest too deeply for the emitters


def count_while(holds: Callable[[Expr], Expr], most: int) -> Expr:
    """How many of 0, 1, … `most` − 1 meet a condition, which holds for the first few and for none beyond."""
    count: Expr = const(0)
    step = 1
    while step * WAYS <= most:
        step *= WAYS
    while step:
        probes = (holds(add(count, reach - 1)) for reach in range(step, min(most + 1, step * WAYS), step))
        count = affine([(count, 1), *((cast(probe, INDEX), step) for probe in probes)])
        step //= WAYS
    return count
