"""The CPU's kernels for the gradients of attention, lookups and matmuls, against NumPy."""

import numpy as np
import pytest

from axiscope.backends.llvm import LlvmBackend
from axiscope.errors import AxiscopeError
from axiscope.ir.types import DTYPES
from axiscope.kernels.attention import useful_flops
from axiscope.kernels.loop_printer import nest_text
from axiscope.kernels.strategy import Cpu, online_attention, register_tiled, row_by_row, sorted_scatter
from axiscope.runtime.bench import refuse_if_too_slow
from axiscope.targets.backend import Workload
from axiscope.targets.space import read_trace
from backward_cases import GRADIENTS, SCATTERS, Scatter
from cuda.forms import matmul_form, matmul_reference, whole_numbers
from kernels.executing import execute

BACKEND, CPU = LlvmBackend(), Cpu(32, 16)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64", "float16"])
@pytest.mark.parametrize("gradient", GRADIENTS, ids=str)
@pytest.mark.sampled(43)
def test_the_default_schedule_of_a_gradient(gradient, dtype):
    gradient = gradient.of_type(dtype)
    gradient.check(lambda arrays: execute(online_attention(gradient.form(), CPU), arrays, CPU))


@pytest.mark.parametrize("trace", ["online 5 32 3", "online_rows 3 32 2 4"])
@pytest.mark.parametrize("gradient", [each for each in GRADIENTS if each.problem.depth < 500], ids=str)
@pytest.mark.sampled(19)
def test_either_layout_takes_any_gradient(gradient, trace):
    schedule = BACKEND.replay(Workload(gradient.form()), read_trace(trace))
    gradient.check(lambda arrays: execute(schedule, arrays, CPU), block=32)


@pytest.mark.parametrize("scatter", SCATTERS, ids=str)
@pytest.mark.sampled(6)
def test_a_row_sums_only_its_own_terms(scatter):
    schedule = sorted_scatter(scatter.form(), CPU)
    assert BACKEND.replay(Workload(scatter.form()), schedule.trace) == schedule
    assert "for place in range(minimum(" in nest_text(BACKEND.kernels(schedule)[-1].nest)
    scatter.check(lambda arrays: execute(schedule, arrays, CPU))


@pytest.mark.long
def test_sorting_keeps_the_order_of_each_sum():
    form, operands = SCATTERS[0].form(), SCATTERS[0].operands()
    operands[1] = np.random.default_rng(0).lognormal(0, 4, operands[1].shape).astype(np.float32)
    np.testing.assert_array_equal(*(execute(each(form, CPU), operands, CPU) for each in (sorted_scatter, row_by_row)))


@pytest.mark.long
def test_a_million_terms():
    scatter = Scatter(50_000, 256, 4096, 2)
    kernels = BACKEND.kernels(schedule := sorted_scatter(scatter.form(), CPU))
    assert len(kernels) == 22
    scatter.check(lambda arrays: execute(schedule, arrays, CPU))


@pytest.mark.long
def test_vectors_across_rows_of_their_own_sum_every_term():
    scatter = SCATTERS[-1]
    schedule = BACKEND.replay(Workload(scatter.form()), read_trace("sort\nsplit i1 8\nvectorize i1.1"))
    scatter.check(lambda arrays: execute(schedule, arrays, CPU))


@pytest.mark.parametrize(("case", "trace"), [(GRADIENTS[1], "sort"), (SCATTERS[0], "split i0 2\nsort")])
def test_only_a_scatter_sorts_and_only_at_first(case, trace):
    with pytest.raises(AxiscopeError, match="comes first, in a scatter"):
        BACKEND.replay(Workload(case.form()), read_trace(trace))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("transposed", "packed"), [((0,), 2), ((1,), 1), ((0, 1), 2)], ids=str)
@pytest.mark.sampled(4)
def test_transposed_factors_are_packed_by_tiles(transposed, packed, dtype):
    """Rows 4,096 bytes apart would crowd the cache, so a transposed left factor is packed too."""
    form = matmul_form(dtype, 4096 // DTYPES[dtype].itemsize, 203, 21, transposed)
    schedule, operands = register_tiled(Workload(form), CPU), whole_numbers(form)
    assert len(schedule.packed) == packed
    np.testing.assert_array_equal(execute(schedule, operands, CPU), matmul_reference(operands, transposed))


def test_only_a_sorted_scatter_of_a_large_vocabulary_is_timed():
    form = Scatter(500_000, 8, 2048, 8).form()
    assert useful_flops(form) == (500_000 + 8 * 2048) * 8
    refuse_if_too_slow(Workload(form), sorted_scatter(form, CPU))
    with pytest.raises(AxiscopeError, match="minutes"):
        refuse_if_too_slow(Workload(form), row_by_row(form, CPU))
