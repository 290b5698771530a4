"""No block that a query sees is skipped, whatever arithmetic its mask has."""

import random
from dataclasses import dataclass

import numpy as np
import pytest

from attention_cases import Problem
from axiscope.ir.arithmetic import call, const, select
from axiscope.kernels.online.cpu_schedule import OnlineSchedule
from axiscope.kernels.strategy import Cpu
from kernels.executing import execute


def random_index(choose, row, key, depth=3):
    """Each of these is a pair: an expression, and its values."""
    if not depth:
        return choose.choice([row, key])
    (left, lefts), (right, rights) = (random_index(choose, row, key, depth - 1) for _ in range(2))
    name = choose.choice(["add", "subtract", "minimum", "maximum", "multiply", "floor_divide", "floor_mod", "select"])
    if name == "select":
        return select(call("less", left, 9), left, right), np.where(lefts < 9, lefts, rights)
    if name in ("multiply", "floor_divide", "floor_mod"):
        right = const(rights := choose.choice([-3, 2, 5, 7, 16]))
    return call(name, left, right), getattr(np, name.removeprefix("floor_") if name == "floor_mod" else name)(
        lefts, rights
    )


@dataclass(frozen=True)
class Tangled(Problem):
    seed: int = 0

    def _index(self, row, key):
        rows, keys = np.indices((self.queries, self.keys))
        index, values = random_index(random.Random(self.seed), (row, rows), (key, keys))
        return index, values, int(np.quantile(values, 0.8))

    def seen(self):
        _, values, least = self._index(const(0), const(0))
        return values >= least

    def _mask(self, row, key):
        index, _, least = self._index(row, key)
        return call("less_equal", least, index)


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.sampled(12)
def test_a_random_mask(seed):
    problem = Tangled(23, 41, 2, 2, heads=1, groups=1, zeroes_empty_rows=True, seed=seed)
    schedule = OnlineSchedule(problem.form(), ()).online(2, 3, 1)
    problem.check(lambda arrays: execute(schedule, arrays, Cpu(32, 16)))
