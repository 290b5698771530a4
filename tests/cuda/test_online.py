"""CUDA's attention kernels on the host's imitation of a GPU, against NumPy."""

import itertools
import re
from dataclasses import replace

import pytest

from attention_cases import CAUSAL, DEGENERATE, PROBLEMS, Problem, extremes
from axiscope.codegen.ptx import find_ptxas
from axiscope.errors import AxiscopeError
from axiscope.targets.backend import Workload
from axiscope.targets.space import read_trace
from cuda.forms import BACKEND, schedules
from cuda.harness import execute

BEST = {"float32": "online", "float16": "online_tensor_cores", "bfloat16": "online_tensor_cores", "float64": "online"}


def replayed(problem, text):
    return BACKEND.replay(Workload(problem.form()), read_trace(text))


def check(problem, schedule, backwards=False, **options):
    problem.check(lambda arrays: execute(schedule, arrays, backwards=backwards), **options)


@pytest.mark.parametrize("dtype", BEST)
@pytest.mark.parametrize("problem", PROBLEMS, ids=str)
@pytest.mark.sampled(13)
def test_the_default_schedule(problem, dtype):
    problem = replace(problem, dtype=dtype, cap=problem.cap and dtype != "float64")
    name, schedule = next(iter(schedules(problem.form()).items()))
    assert name == BEST[dtype] and BACKEND.replay(Workload(problem.form()), schedule.trace) == schedule
    check(problem, schedule, backwards=dtype == "bfloat16", poisoned=problem.distant_keys())


@pytest.mark.parametrize(
    "trace", ["online 16 16 16\ntensorize", "online 6 48 3", "partial 3\nonline 8 32 2", "online 64 48 32\ntensorize"]
)
@pytest.mark.sampled(4)
def test_extreme_scores_spoil_only_their_own_rows(trace):
    problem, tensors = extremes("float16", 8)
    check(problem, replayed(problem, trace), backwards=True, tensors=tensors)


@pytest.mark.parametrize("problem", [each for each in PROBLEMS if each.keys > 64], ids=str)
@pytest.mark.sampled(9)
def test_keys_in_parts(problem):
    problem = replace(problem, dtype="float16")
    check(problem, replayed(problem, "partial 3\nonline 32 32 16\ntensorize"), poisoned=problem.distant_keys())


@pytest.mark.long
def test_a_single_query_takes_its_keys_in_parts_that_weigh_alike_under_a_huge_bias():
    problem = Problem(1, 1100, heads=4, layout="merged", bias=True)
    schedule, tensors = schedules(problem.form())["online"], problem.tensors()
    tensors["bias"][:] = -3e38
    assert schedule.trace[0] == ("partial", 2)
    check(problem, schedule, tensors=tensors)


@pytest.mark.long
def test_tiles_are_copied_and_read_with_no_bank_conflicts():
    problem = Problem(64, 128, 64, 64, "float16", heads=1, groups=1)
    problem.check(lambda arrays: execute(schedules(problem.form())["online_tensor_cores"], arrays, conflicts=0))


@pytest.mark.long
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_candidates_of_the_design_space(dtype):
    problem = replace(PROBLEMS[2], dtype=dtype)
    space = BACKEND.design_space(Workload(problem.form()))
    for options in list(itertools.product(*space.knobs.values()))[::37]:
        check(problem, space.schedule(dict(zip(space.knobs, options, strict=True))).verified())


@pytest.mark.parametrize("problem", DEGENERATE, ids=str)
@pytest.mark.sampled(6)
def test_every_implementation_of_a_degenerate_form(problem):
    for schedule in schedules(problem.form()).values():
        check(problem, schedule)


@pytest.mark.skipif(not find_ptxas(), reason="ptxas is not installed")
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize("size", [128, 64])
@pytest.mark.parametrize(
    "problem",
    [
        Problem(2048, 2048, window=CAUSAL, heads=4, layout="merged"),
        Problem(1000, 1000, window=300, bias=True, cap=True, sink=0.0, log_sum_exp=True, positions="striped"),
        Problem(1, 4097, heads=8),
    ],
    ids=["causal", "everything", "decoding"],
)
@pytest.mark.sampled(18)
def test_it_assembles_without_spills(problem, size, dtype):
    form = replace(problem, depth=size, width=size, dtype=dtype).form()
    texts = BACKEND.listing(BACKEND.kernels(schedules(form)[BEST[dtype]])[0])
    clean = r"(sm_\d+): 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"
    assert re.findall(clean, texts["report"]) == ["sm_80", "sm_90"], texts["report"]
    assert dtype == "float32" or all(word in texts["asm"] for word in ("mma.sync", "cp.async", "shfl.sync"))


@pytest.mark.parametrize(
    ("trace", "reason"),
    [
        ("online 64 64 16\ntensorize", "16-bit floats"),
        ("online 64 64 8\ntensorize", "multiple of 16 queries"),
        ("online 64 24 4", "multiple of 16"),
        ("online 3 16 1", "whole warps"),
        ("online 64 64 0", "must divide"),
        ("online 512 256 8", "shared memory"),
    ],
)
def test_refusals(trace, reason):
    with pytest.raises(AxiscopeError, match=reason):
        replayed(Problem(9, 9), trace)
