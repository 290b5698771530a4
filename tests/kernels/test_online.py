"""The CPU's attention kernels against NumPy."""

from dataclasses import replace

import pytest

from attention_cases import DEGENERATE, PROBLEMS, Problem, extremes
from axiscope.backends.llvm import LlvmBackend
from axiscope.errors import AxiscopeError
from axiscope.kernels.attention import parts_of
from axiscope.kernels.strategy import Cpu, online_attention
from axiscope.targets.backend import Workload
from axiscope.targets.space import read_trace
from kernels.executing import execute

BACKEND, CPU = LlvmBackend(), Cpu(32, 16)


def replayed(problem, text):
    return BACKEND.replay(Workload(problem.form()), read_trace(text))


def check(problem, schedule, **options):
    problem.check(lambda arrays: execute(schedule, arrays, CPU), **options)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64", "float16"])
@pytest.mark.parametrize("problem", PROBLEMS, ids=str)
@pytest.mark.sampled(5)
def test_the_default_schedule(problem, dtype):
    problem = replace(problem, dtype=dtype)
    check(problem, online_attention(problem.form(), CPU), poisoned=problem.distant_keys())


@pytest.mark.parametrize("trace", ["online 5 32 3", "online_rows 3 32 2 4"])
@pytest.mark.parametrize("problem", [each for each in PROBLEMS if each.depth < 500], ids=str)
@pytest.mark.sampled(7)
def test_either_layout_takes_any_problem(problem, trace):
    check(problem, replayed(problem, trace), poisoned=problem.distant_keys(32))


@pytest.mark.parametrize("trace", ["online 8 64 4", "online_rows 1 64 2 8"])
def test_extreme_scores_spoil_only_their_own_rows(trace):
    problem, tensors = extremes("float32", 8)
    check(problem, replayed(problem, trace), tensors=tensors)


def test_a_row_too_wide_for_the_stack_takes_several_tasks():
    problem = Problem(1, 3, 5, 9000, heads=1, groups=1, log_sum_exp=True)
    schedule = online_attention(problem.form(), CPU)
    assert schedule.tasks == 2
    check(problem, schedule)


def test_heads_that_share_keys_are_the_rows_of_a_single_query():
    form = Problem(1, 40, heads=12, groups=3).form()
    assert parts_of(form).row.extent == 4 and online_attention(form, CPU).trace == (("online_rows", 4, 64, 2, 8),)


@pytest.mark.parametrize("problem", DEGENERATE, ids=str)
@pytest.mark.sampled(6)
def test_every_implementation_of_a_degenerate_form(problem):
    for implementation in BACKEND.implementations.values():
        if schedule := implementation(Workload(problem.form())):
            check(problem, schedule)


@pytest.mark.parametrize(
    ("trace", "reason"),
    [
        ("online 8 8 2", "needs `online_rows`"),
        ("online_rows 9 8 2 8", "1 to 8 queries"),
        ("online_rows 1 8 2", "takes"),
    ],
)
def test_refusals(trace, reason):
    with pytest.raises(AxiscopeError, match=reason):
        replayed(Problem(2, 9, 600), trace)
