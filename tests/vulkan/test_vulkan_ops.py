"""Every op, and every implementation, on the Vulkan device against NumPy."""

import numpy as np
import pytest

from axiscope.ir.types import DTYPES
from axiscope.ops import OPS
from axiscope.ops.reference import evaluate_op
from op_cases import CASES, assert_matches
from vulkan.launching import BACKEND, form_of, launch, offered


def form_of_case(case):
    return form_of(case.op, *case.arrays, **case.attributes)


def needs_float64(case):
    dtypes = {case.attributes.get("dtype"), *(type.dtype for type in case.types)}
    return "float64" in dtypes or (case.op == "arange" and "int" not in case.attributes["dtype"])


def is_repeat(case):
    """Elementwise arithmetic is the same code for every float, and each case costs a compilation."""
    is_narrow = any(type.dtype in ("float16", "bfloat16") for type in case.types)
    return is_narrow and not case.attributes and case.op not in ("matmul", "where", "add", "less", "exp")


RUNNABLE = [case for case in CASES if not (needs_float64(case) or is_repeat(case)) and form_of_case(case).result.size]


@pytest.mark.parametrize("case", RUNNABLE, ids=lambda case: case.id)
@pytest.mark.sampled(5)
def test_op_matches_its_reference(case):
    """A tiled kernel takes lavapipe a second to compile, so it has tests of its own."""
    schedule = next(schedule for name, schedule in offered(form_of_case(case)).items() if name != "tiled")
    assert_matches(launch(schedule, *case.arrays), evaluate_op(case.op, case.arrays, case.attributes))


def test_only_float64_is_refused():
    assert {case.op for case in RUNNABLE} == set(OPS)
    for case in CASES:
        assert BACKEND.refusal(case.op, form_of_case(case)) == ("it has no float64" if needs_float64(case) else None)


CONVOLUTION = {"strides": (2, 1), "padding": (1, 0, 2, 1), "dilation": (1, 2), "groups": 1}


@pytest.mark.parametrize(
    ("best", "op", "dtype", "shapes", "attributes"),
    [
        ("tiled", "matmul", "float32", [(2, 67, 45), (45, 131)], {}),
        ("tiled", "matmul", "float16", [(20, 2048), (2048, 24)], {}),  # in parts
        ("tiled", "nn.conv", "bfloat16", [(2, 3, 9, 11), (5, 3, 3, 2)], CONVOLUTION),
        ("team", "matmul", "int64", [(301,), (301, 12)], {}),
        ("team", "nn.softmax", "float32", [(3, 1031)], {"axis": 1}),
        ("team", "nn.rms_norm", "bfloat16", [(5, 264), (264,)], {"axes": (1,), "epsilon": 1e-5}),
        ("team", "min", "bool", [(7, 18)], {"axis": (1,), "keepdims": False}),
        ("coalesced", "permute_dims", "int8", [(3, 44, 36)], {"axes": (0, 2, 1)}),
    ],
    ids=str,
)
@pytest.mark.sampled(3)
def test_every_implementation_at_odd_sizes(best, op, dtype, shapes, attributes):
    random = np.random.default_rng(0)
    arrays = [random.integers(-9, 10, shape).astype(DTYPES[dtype]) for shape in shapes]
    schedules = offered(form_of(op, *arrays, **attributes))
    assert (next(iter(schedules)), list(schedules)[-1]) == (best, "naive")
    for schedule in schedules.values():
        assert_matches(launch(schedule, *arrays), evaluate_op(op, arrays, attributes))
