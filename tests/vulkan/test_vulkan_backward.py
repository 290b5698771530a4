"""Attention's gradient and scatters on the Vulkan device, against NumPy."""

import pytest

from backward_cases import GRADIENTS, SCATTERS, Scatter
from vulkan.launching import launch, offered


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("gradient", GRADIENTS, ids=str)
@pytest.mark.sampled(51)
def test_the_default_schedule_of_a_gradient(gradient, dtype):
    gradient = gradient.of_type(dtype)
    name, schedule = next(iter(offered(gradient.form()).items()))
    assert name == "online"
    gradient.check(lambda arrays: launch(schedule, *arrays))


@pytest.mark.parametrize("scatter", SCATTERS, ids=str)
@pytest.mark.sampled(6)
def test_a_row_sums_only_its_own_terms(scatter):
    name, schedule = next(iter(offered(scatter.form()).items()))
    assert name == "sorted_scatter"
    scatter.check(lambda arrays: launch(schedule, *arrays))


@pytest.mark.long
def test_a_row_with_more_terms_than_a_driver_would_loop_over():
    form, (ids, terms, *others) = (scatter := Scatter(16, 1, 70_000, 4)).form(), scatter.operands()
    ids[:], terms[:] = 3, 1
    result = launch(next(iter(offered(form).values())), ids, terms, *others)
    assert result.tolist() == [[70_000 * (row == 3)] * 4 for row in range(16)]
