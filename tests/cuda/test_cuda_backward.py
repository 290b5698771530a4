"""CUDA's kernels for attention's gradient and for scatters, on the host's imitation of a GPU, against NumPy."""

import re

import pytest

from attention_cases import CAUSAL, Problem
from axiscope.codegen.ptx import find_ptxas
from axiscope.ops.attention_gradient import PASSES
from axiscope.targets.backend import Workload
from backward_cases import GRADIENTS, SCATTERS, Gradient
from cuda.forms import BACKEND, schedules
from cuda.harness import execute

BEST = {"float32": "online", "float16": "online_tensor_cores", "bfloat16": "online_tensor_cores"}


@pytest.mark.parametrize("dtype", BEST)
@pytest.mark.parametrize("gradient", GRADIENTS, ids=str)
@pytest.mark.sampled(32)
def test_the_default_schedule_of_a_gradient(gradient, dtype):
    gradient = gradient.of_type(dtype)
    name, schedule = next(iter(schedules(gradient.form()).items()))
    assert name == BEST[dtype] or (name == "online" and gradient.problem.depth > 500)
    assert BACKEND.replay(Workload(gradient.form()), schedule.trace) == schedule
    gradient.check(lambda arrays: execute(schedule, arrays, backwards=dtype != "float16"))


@pytest.mark.long
@pytest.mark.skipif(not find_ptxas(), reason="ptxas is not installed")
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("size", [128, 64])
@pytest.mark.parametrize("label", PASSES)
def test_a_gradient_assembles_without_spills(label, size, dtype):
    form = Gradient(Problem(2048, 2048, size, size, dtype, window=CAUSAL, heads=4), label).form()
    texts = BACKEND.listing(BACKEND.kernels(schedules(form)[BEST[dtype]])[0])
    clean = r"(sm_\d+): 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"
    assert re.findall(clean, texts["report"]) == ["sm_80", "sm_90"], texts["report"]
    assert dtype == "float32" or all(word in texts["asm"] for word in ("mma.sync", "cp.async"))


@pytest.mark.parametrize("scatter", SCATTERS, ids=str)
@pytest.mark.sampled(6)
def test_a_row_sums_only_its_own_terms(scatter):
    name, schedule = next(iter(schedules(scatter.form()).items()))
    assert name == "sorted_scatter" and BACKEND.replay(Workload(scatter.form()), schedule.trace) == schedule
    assert BACKEND.kernels(schedule)[-1].nest.body[1].between
    scatter.check(lambda arrays: execute(schedule, arrays))
