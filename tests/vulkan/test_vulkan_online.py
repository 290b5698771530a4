"""Attention on the Vulkan device, against NumPy."""

from dataclasses import replace

import pytest

from attention_cases import DEGENERATE, PROBLEMS, Problem, extremes
from axiscope.codegen.wgsl.unrolling import MAX_TURNS, turns
from axiscope.targets.backend import Workload
from vulkan.launching import BACKEND, launch, offered


def check(problem, schedule, **options):
    problem.check(lambda arrays: launch(schedule, *arrays), **options)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("problem", PROBLEMS, ids=str)
@pytest.mark.sampled(20)
def test_the_default_schedule(problem, dtype):
    problem = replace(problem, dtype=dtype)
    name, schedule = next(iter(offered(problem.form()).items()))
    assert name == "online"
    check(problem, schedule, poisoned=problem.distant_keys())


def test_extreme_scores_spoil_only_their_own_rows():
    problem, tensors = extremes("float32", 8)
    check(problem, offered(problem.form())["online"], tensors=tensors)


@pytest.mark.long
def test_more_keys_than_a_driver_would_loop_over():
    problem = Problem(1, 100_000, heads=1, groups=1, window=99_000, offset=99_999)
    check(problem, offered(problem.form())["online"])
    schedule = BACKEND.replay(Workload(problem.form()), (("online", 4, 32, 1),))
    assert turns(BACKEND.kernels(schedule)[0].nest.body) > MAX_TURNS
    check(problem, schedule)


@pytest.mark.long
@pytest.mark.parametrize("problem", DEGENERATE, ids=str)
def test_every_implementation_of_a_degenerate_form(problem):
    for schedule in offered(problem.form()).values():
        check(problem, schedule)
