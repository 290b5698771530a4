"""Kernels convert to and from the 8-bit floats as ml_dtypes does."""

import numpy as np
import pytest

from axiscope import AxiscopeError
from axiscope.codegen.ptx import compile_to_ptx
from axiscope.ir.types import DTYPES, FLOAT8S
from axiscope.ops import form_of
from cuda.forms import BACKEND, schedules
from cuda.harness import execute
from op_cases import Case
from programs import plan, plan_graph, script, single_op


def on_the_cpu(case):
    graph, inputs = single_op(case)
    with plan_graph(graph).build() as run:
        return run(inputs)[0]


def in_the_cuda_harness(case):
    schedule = next(iter(schedules(form_of(case.op, case.types, case.attributes)).values()))
    assert all(compile_to_ptx(kernel.source) for kernel in BACKEND.kernels(schedule))
    return execute(schedule, case.arrays)


@pytest.mark.parametrize("compute", [on_the_cpu, in_the_cuda_harness])
@pytest.mark.parametrize("dtype", FLOAT8S)
def test_every_code_and_every_tie(dtype, compute):
    codes = np.arange(256, dtype=np.uint8).view(DTYPES[dtype])
    with np.errstate(invalid="ignore"):
        exact = codes.astype(np.float32)
        np.testing.assert_array_equal(compute(Case("", "astype", (codes,), {"dtype": "float32"})), exact)
        ordered = np.sort(exact[np.isfinite(exact)])
        ties = (ordered[1:] + ordered[:-1]) / 2
        beyond = np.float32([464, 465, 61439, 61440, -1e30, np.inf, 1e-40])
        x = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), beyond])
        rounded = compute(Case("", "astype", (x,), {"dtype": dtype}))
        np.testing.assert_array_equal(rounded.astype(np.float32), x.astype(DTYPES[dtype]).astype(np.float32))


def test_a_script_has_none():
    with pytest.raises(AxiscopeError, match="cannot use the element type float8_e5m2"):
        plan(script('return R.astype(x, "float8_e5m2")', x=(4,)))
