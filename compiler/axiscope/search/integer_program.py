"""A mixed-integer linear program that grows row by row, solved by HiGHS."""

import math
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from axiscope.ir.types import Array
from axiscope.search.quiet import quiet_solver

Terms = list[tuple[int, float]]  # variables and their factors
_OPTIMAL, _INFEASIBLE = 0, 2
_SCALE = 1e4  # of the objective, against HiGHS's absolute tolerances
_NOISE = 1e-6  # in that scale
_FIRST_MARGIN = 1e-3
MOST_VARIABLES = 4000  # after the first round. With more, closing the last few percent can take minutes


class Goal(NamedTuple):
    unit: float  # about the size of the answer
    to_beat: float
    gap: float  # the share of the answer that may stay unproven
    deadline: float

    def options(self, **more: Any) -> dict[str, Any]:
        """Presolve gains little here, and it can loop for ever, past any time limit."""
        return {"time_limit": max(self.deadline - time.monotonic(), 0.01), "presolve": False, **more}


class Solution(NamedTuple):
    values: Array | None  # None if it found nothing better than asked
    bound: float  # no solution is better; infinite if there is none
    is_in_time: bool


def each(variables: Iterable[int], factor: float = 1) -> Terms:
    return [(variable, factor) for variable in variables]


class IntegerProgram:
    def __init__(self) -> None:
        self._is_whole: list[bool] = []
        self._terms: Terms = []
        self._starts = [0]
        self._limits: list[tuple[float, float]] = []

    def __len__(self) -> int:
        return len(self._is_whole)

    def variable(self, is_whole: bool = False) -> int:
        """It is never negative."""
        self._is_whole.append(is_whole)
        return len(self) - 1

    def require(self, terms: Terms, low: float = -math.inf, high: float = 0) -> None:
        self._terms += terms
        self._starts.append(len(self._terms))
        self._limits.append((low, high))

    def equate(self, left: Iterable[int], right: Iterable[int]) -> None:
        self.require(each(left) + each(right, -1), low=0)

    @quiet_solver()
    def solve(self, costs: Array, most: Array, goal: Goal) -> Solution:
        """Minimise, with an upper bound for each variable.

        The relaxation's reduced costs say how much each variable adds at least. Solving with only the cheap ones
        is a hundred times quicker, and more are let in until none that is left out could close the gap, or too many
        would be.
        """
        from scipy.optimize import Bounds, LinearConstraint, linprog, milp  # half a second that planning need not pay
        from scipy.sparse import csr_array

        columns, factors = zip(*self._terms, strict=True)
        matrix = csr_array((np.array(factors, float), columns, self._starts), (len(self._limits), len(self)))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        lows, highs = np.transpose(self._limits)
        unit, is_equation, is_whole = goal.unit / _SCALE, lows == highs, np.array(self._is_whole)
        rows = (matrix[~is_equation], highs[~is_equation], matrix[is_equation], highs[is_equation])
        limits = np.stack([np.zeros(len(self)), most], axis=1)
        relaxed = linprog(costs / unit, *rows, limits, "highs-ds", options=goal.options())
        if relaxed.status != _OPTIMAL:
            return Solution(None, math.inf if relaxed.status == _INFEASIBLE else 0.0, relaxed.status == _INFEASIBLE)
        least, additions = relaxed.fun * unit, relaxed.lower.marginals * unit
        best, values, bound, margin = goal.to_beat, None, least, _FIRST_MARGIN * least + _NOISE * unit
        enough = _NOISE / _SCALE  # the first round is quick, and worth it for any gain
        while bound < best * (1 - enough):
            used = additions <= margin
            if used.sum() > MOST_VARIABLES and enough == goal.gap:
                break
            result = milp(
                costs[used] / unit,
                integrality=is_whole[used],
                bounds=Bounds(0, np.where(is_whole, 1, most)[used]),  # unbounded integers have misled HiGHS
                constraints=LinearConstraint(matrix[:, used], lows, highs),
                options=goal.options(mip_rel_gap=goal.gap / 2),
            )
            if result.x is not None and result.fun * unit < best:
                best, values = result.fun * unit, np.zeros(len(self))
                values[used] = result.x
            inside = math.inf if result.status == _INFEASIBLE else (result.mip_dual_bound or 0) * unit
            bound = max(bound, min(inside, least + additions[~used].min(initial=math.inf)))
            if result.status not in (_OPTIMAL, _INFEASIBLE) or used.all():
                return Solution(values, bound, result.status in (_OPTIMAL, _INFEASIBLE))
            enough = goal.gap
            margin = max(min(best * (1 - goal.gap) - least, 10 * margin), 2 * additions[~used].min())
        return Solution(values, bound, True)
