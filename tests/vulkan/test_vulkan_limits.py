"""The limits of drivers: loops, bindings and grids. Within them a result is right, and past them an op is refused."""

import numpy as np
import pytest

from axiscope import AxiscopeError
from axiscope.backends.vulkan import GPU, Joined
from axiscope.codegen.wgsl import memory, unrolling
from axiscope.ir.arithmetic import call, floor_mod, reduce, variable
from axiscope.ir.expression import Load
from axiscope.ir.form import Form
from axiscope.ir.types import TensorType
from axiscope.kernels.gpu_schedule import GpuSchedule
from axiscope.kernels.gpu_strategy import TILES, naive, tiled_by
from axiscope.targets.backend import Workload
from vulkan.launching import BACKEND, compute, form_of, launch, offered


def digits(shape, dtype="int32"):
    """None is zero, so a sum that stops early is too small."""
    return np.random.default_rng(0).integers(1, 4, shape, "int8").astype(dtype)


@pytest.mark.parametrize("shape", [(1_000_003,), (70_001, 3), (301, 907)], ids=str)
def test_every_implementation_finishes_a_long_sum(shape):
    x, axes = digits(shape), tuple(range(len(shape)))
    schedules = offered(form_of("sum", x, axis=axes, keepdims=False))
    assert {name: launch(schedule, x) for name, schedule in schedules.items()} == dict.fromkeys(
        ("team", "coalesced", "naive"), x.sum()
    )


def test_loops_that_follow_each_other_count_together():
    x = digits((150_001,), "float32")
    x[-1] = 30
    summed = form_of("sum", x, axis=(0,), keepdims=False).body
    largest = form_of("max", x, axis=(0,), keepdims=False).body
    form = Form((TensorType(x.shape, "float32"),), (), call("add", summed, largest))
    assert launch(offered(form)["naive"], x) == x.sum() + 30


def test_a_tiled_matmul_finishes_a_long_sum():
    left, right = digits((2, 140_001), "float32"), digits((140_001, 2), "float32")
    tile = TILES[-1]._replace(rows=2, columns=2, depth=2, own_rows=1, own_columns=1)
    schedule = tiled_by(GpuSchedule.of(form_of("matmul", left, right), GPU), tile, tensorized=False)
    assert schedule.sweep.iterations > unrolling.MAX_TURNS
    np.testing.assert_array_equal(launch(Joined([], schedule), left, right), left @ right)


def test_the_bound_holds_just_under_the_limit():
    x = digits((unrolling.MAX_TURNS // 4 - 1, 2, 1))
    schedule = offered(form_of("sum", x, axis=(0, 1, 2), keepdims=False))["naive"]
    (kernel,) = BACKEND.kernels(schedule)
    assert unrolling.turns(kernel.nest.body) == unrolling.MAX_TURNS
    assert launch(schedule, x) == x.sum()


def test_a_loop_that_cannot_fit_is_not_offered_and_never_emitted():
    form = form_of("sum", TensorType((2**27,), "float32"), axis=(0,), keepdims=False)
    assert list(offered(form)) == ["team"]
    assert BACKEND.refusal("sum", form) is None
    with pytest.raises(AxiscopeError, match="may end them early"):
        BACKEND.kernels(Joined([], naive(Workload(form), GPU)))
    k = variable("k0", 2**47 - 115)  # a prime, so it has no equal parts
    endless = Form((TensorType((3,), "float32"),), (), reduce("add", [k], Load("float32", 0, (floor_mod(k, 3),))))
    assert BACKEND.refusal("call_tir", endless) == "some drivers would end so long a loop early"


def test_a_grid_of_over_65535_groups():
    x = digits((65_539,))
    schedule = GpuSchedule.of(form_of("negative", x), GPU).bind("i0", "block")
    assert BACKEND.kernels(Joined([], schedule))[0].grid == (32_770, 2)
    np.testing.assert_array_equal(launch(Joined([], schedule), x), -x)


def test_a_table_of_over_128_mib():
    table = np.zeros((33_000, 1024), "float32")
    rows = np.array([32_999, 0, 32_767, 32_768])
    table[rows] = digits((4, 1024))
    np.testing.assert_array_equal(compute("take", table, rows, axis=0), table[rows])


@pytest.mark.parametrize("dtype", ["int8", "float16", "int64"])
def test_operands_and_results_in_several_bindings(dtype, monkeypatch):
    monkeypatch.setattr(memory, "WINDOW_BYTES", 512)
    x = np.arange(1304 // np.dtype(dtype).itemsize).astype(dtype)
    for schedule in offered(form_of("negative", x)).values():
        assert [len(storage.windows) for storage in BACKEND.kernels(schedule)[0].storages] == [3, 3]
        np.testing.assert_array_equal(launch(schedule, x), -x)


def test_more_operands_than_bindings():
    parts = [np.arange(number % 5, dtype="int32").reshape(1, -1) + 10 * number for number in range(41)]
    schedule = offered(form_of("concat", *parts, axis=1))["naive"]
    assert len(BACKEND.kernels(schedule)) == 2
    np.testing.assert_array_equal(launch(schedule, *parts), np.concatenate(parts, axis=1))


def test_tensors_that_no_bindings_can_hold_are_refused():
    assert "2 GiB" in BACKEND.refusal("exp", form_of("exp", TensorType((2**29,), "float32")))
    large = TensorType((2**29 - 1,), "float32")
    assert "31 bindings" in BACKEND.refusal("add", form_of("add", large, large))
