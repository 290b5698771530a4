"""Whole sharded programs, with ops on the Vulkan device and on the CPU.

`PYTHONPATH=tests python tests/vulkan/test_vulkan_programs.py FIRST COUNT` checks any range of seeds.
"""

import random
import sys

import numpy as np
import pytest

import axiscope
from axiscope.ops.reference import evaluate_graph
from programs import assert_right, plan, script
from random_placements import SAVINGS, lean_seed, random_plan


def check_seed(seed):
    unplaced, graph, arrays, _ = random_plan(seed)
    choose = random.Random(seed)
    targets = choose.choice((["vulkan"], ["vulkan", "vulkan", "llvm", None]))
    with axiscope.annotate_device_placement(unplaced, lambda op: choose.choice(targets)).build() as run:
        results = run({node.name: array for node, array in arrays.items() if node.role != "constant"})
    for got, expected in zip(results, evaluate_graph(graph, arrays), strict=True):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(got, expected, rtol=0, atol=1e-4 * np.abs(expected).max() + 1e-6)
        else:
            np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("seed", range(1, 7))
def test_random_devices_give_the_unsharded_answer(seed):
    check_seed(seed)


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("number", range(4))
@pytest.mark.sampled(8)
def test_so_do_plans_with_statistics_partial_sums_and_halos(saving, number):
    check_seed(lean_seed(saving, number))


def targets_of(planned):
    return {kernel["target"].partition(":")[0] for kernel in planned.kernels()}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_ids_masks_and_16_bit_floats_stay_on_the_device(dtype):
    body = """
        rows = R.take(table, ids, axis=0)
        mask = R.expand_dims(R.greater(ids, R.const(1, "int64")), axis=1)
        return R.nn.softmax(R.where(mask, rows, R.negative(rows)), axis=1)
    """
    source = script(body, ids=(7,), table=(11, 5)).replace("float32", dtype)
    planned = plan(source, 2, {"table": "S[0]"}, devices={"*": "vulkan"})
    assert targets_of(planned) == {"vulkan"}
    assert_right(planned)
    with planned.build() as run, pytest.raises(axiscope.AxiscopeError, match="`rows` was given an index"):
        run({"ids": np.full(7, 2**32), "table": np.zeros((11, 5), dtype)})


def test_float64_falls_back_with_a_diagnostic():
    planned = plan(script('return R.exp(R.astype(R.tanh(x), "float64"))', x=(9,)), 1, devices={"*": "vulkan"})
    assert targets_of(planned) == {"vulkan", "llvm"}
    assert any("it has no float64" in each["message"] for each in planned.to_json()["diagnostics"])
    assert_right(planned)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        print(seed, flush=True)
        check_seed(seed)
