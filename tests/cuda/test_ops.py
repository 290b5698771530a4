"""Every op's CUDA kernels, run in the harness, against its NumPy reference."""

import numpy as np
import pytest

from axiscope.codegen.ptx import compile_to_ptx
from axiscope.ops import form_of
from axiscope.ops.reference import evaluate_op
from axiscope.targets.backend import IndexFault
from cuda.forms import BACKEND, LARGER_OPS, larger_operands, op_form, schedules
from cuda.harness import execute, launch
from op_cases import CASES, assert_matches

FORMS = {case.id: form_of(case.op, case.types, case.attributes) for case in CASES}
REFUSED = [case for case in CASES if BACKEND.refusal(case.op, FORMS[case.id])]
TAKEN = [case for case in CASES if FORMS[case.id].result.size and not BACKEND.refusal(case.op, FORMS[case.id])]


def best(op, *arrays, **attributes):
    form = op_form(op, arrays[0].dtype.name, *(array.shape for array in arrays), **attributes)
    return execute(next(iter(schedules(form).values())), arrays)


@pytest.mark.parametrize("case", TAKEN, ids=lambda case: case.id)
@pytest.mark.sampled(3)
def test_op_matches_its_reference(case):
    schedule = next(iter(schedules(FORMS[case.id]).values()))
    assert_matches(execute(schedule, case.arrays), evaluate_op(case.op, case.arrays, case.attributes))
    assert not any(".func" in compile_to_ptx(kernel.source)[1] for kernel in BACKEND.kernels(schedule))


def test_only_some_functions_of_float64_are_refused():
    assert {case.op for case in TAKEN} == {case.op for case in CASES}
    assert {case.types[0].dtype for case in REFUSED} == {"float64"}
    assert BACKEND.refusal("sin", op_form("sin", "float64", (3,))) == "it has no `sin` for float64"


def anywhere(count, seed=0):
    """Finite float32 values of every size, subnormal ones too."""
    values = np.random.default_rng(seed).integers(0, 2**32, count, np.uint32).view(np.float32)
    return np.where(np.isfinite(values), values, np.float32(1))


@pytest.mark.parametrize("op", ["log", "sin", "cos"])
def test_functions_are_within_a_millionth_everywhere(op):
    x = np.concatenate([anywhere(20_000), np.linspace(-9, 9, 4000), np.arange(1000) * np.pi / 2], dtype="float32")
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(best(op, x), getattr(np, op)(x.astype("float64")), rtol=1e-6)


def test_power_is_within_a_millionth_and_exact_for_small_whole_numbers():
    x, y = np.abs(anywhere(20_000)), np.random.default_rng(1).uniform(-3, 3, 20_000).astype("float32")
    x[:100], y[:100] = np.arange(100) // 5 - 10, np.arange(100) % 5
    with np.errstate(all="ignore"):
        actual, expected = best("power", x, y), (x.astype("float64") ** y).astype("float32")
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=2e-45)
    np.testing.assert_array_equal(actual[:100], expected[:100])


@pytest.mark.parametrize(("op", "exact"), [("mod", np.fmod), ("floor_mod", np.mod)])
def test_remainders_are_exact(op, exact):
    ends = np.array([0, 1, -3, np.inf, -np.inf, np.nan, 3.4e38, 1e-45], "float32")
    x, y = np.append(anywhere(20_000), ends.repeat(8)), np.append(anywhere(20_000, seed=1), np.tile(ends, 8))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(best(op, x, y), exact(x, y))


def test_exp_and_log_of_float64():
    x = np.concatenate([np.linspace(-750, 712, 5000), np.geomspace(5e-324, 1e308, 5000), [0, np.inf, -np.inf, np.nan]])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(best("exp", x), np.exp(x), rtol=1e-15, atol=1e-323)
        np.testing.assert_allclose(best("log", x), np.log(x), rtol=1e-15)


@pytest.mark.parametrize(("op", "dtype", "shapes", "attributes", "implementation", "kernels"), LARGER_OPS)
@pytest.mark.sampled(3)
def test_larger_ops_in_their_best_and_their_naive_implementation(
    op, dtype, shapes, attributes, implementation, kernels
):
    arrays = larger_operands(dtype, shapes)
    found = schedules(op_form(op, dtype, *shapes, **attributes))
    assert next(iter(found)) == implementation and len(BACKEND.kernels(found[implementation])) == kernels
    for name in (implementation, "naive") if max(array.size for array in arrays) < 9000 else (implementation,):
        assert_matches(execute(found[name], arrays), evaluate_op(op, arrays, attributes))


def test_a_total_in_parts_stays_in_float32():
    assert best("mean", np.full(1 << 17, 3, "float16"), axis=(0,), keepdims=False) == 3


@pytest.mark.parametrize("index", [7, -8, 2**32, 2**62])
def test_an_index_out_of_range_is_reported_and_not_followed(index):
    arrays = np.ones((7, 12), "float32"), np.array([0, index, 6])
    form = form_of(
        "take", (op_form("abs", "float32", (7, 12)).result, op_form("abs", "int64", (3,)).result), {"axis": 0}
    )
    with pytest.raises(IndexFault):
        execute(schedules(form)["coalesced"], arrays)


@pytest.mark.parametrize("axes", [(0, 1), (1, 0)])
def test_addresses_beyond_32_bits(axes, tmp_path):
    """Only the last block runs, so only a few pages of these sparse files are ever touched."""
    form = op_form("permute_dims", "int8", (70_016, 70_016), axes=axes)
    result, x = (np.memmap(tmp_path / name, "int8", "w+", shape=form.shape) for name in ("result", "x"))
    x[-8:, -8:] = np.arange(64).reshape(8, 8)
    (kernel,) = BACKEND.kernels(schedules(form)["coalesced"])
    buffers = [(0, 0), *((array.ctypes.data, array.size) for array in (result, x))]
    launch(compile_to_ptx(kernel.source)[0], [kernel.nest.tasks - 1], kernel.nest.threads, 0, buffers)
    np.testing.assert_array_equal(result[-1, -8:], x.transpose(axes)[-1, -8:])
