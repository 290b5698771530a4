import math
import tracemalloc

import numpy as np
import pytest

from axiscope.errors import AxiscopeError
from axiscope.ir.arithmetic import add, cast, multiply, reduce, subtract, variable
from axiscope.ir.builder import GraphBuilder
from axiscope.ir.expression import Load
from axiscope.ir.form import Form, spatial_loops
from axiscope.ir.graph import Span
from axiscope.ir.types import TensorType
from axiscope.ops import OPS, form_of
from axiscope.ops.reference import evaluate_form, evaluate_graph, evaluate_op
from op_cases import CASES, assert_matches, values

pytestmark = pytest.mark.filterwarnings("error")


def peak_bytes(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_every_op_has_cases():
    assert {case.op for case in CASES} == set(OPS)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_the_definition_agrees_with_the_reference(case):
    form = form_of(case.op, case.types, case.attributes)
    assert_matches(evaluate_form(form, case.arrays), evaluate_op(case.op, case.arrays, case.attributes))


# Both sides of the test above share their scalar functions, so those that NumPy lacks are pinned here.


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_erf_is_accurate(dtype):
    x = np.concatenate(
        [np.linspace(-7, 7, 20_001), np.geomspace(1e-30, 1, 500), [np.inf, -np.inf, np.nan]], dtype=dtype
    )
    exact = [math.erf(point) for point in x.tolist()]
    np.testing.assert_allclose(evaluate_op("erf", [x], {}), exact, rtol=2 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("divide", [-3, -3, 0, -128, -1]),
        ("mod", [-1, 1, 0, 0, 0]),
        ("floor_divide", [-4, -4, 0, -128, -1]),
        ("floor_mod", [1, -1, 0, 0, 0]),
        ("power", [49, 0, 1, 0, 1]),
    ],
)
def test_integer_arithmetic(op, expected):
    operands = [values([-7, 7, 5, -128, 1], "int8"), values([2, -2, 0, -1, -1], "int8")]
    assert evaluate_op(op, operands, {}).tolist() == expected


def test_an_integer_mean_truncates_and_does_not_overflow():
    x = values([[100, 101], [-100, -101]], "int8")
    assert evaluate_op("mean", [x], {"axis": (1,), "keepdims": False}).tolist() == [100, -100]


def test_floats_saturate_when_they_become_integers():
    x = values([-1.9, 1.9, 1e30, -1e30, np.nan])
    assert evaluate_op("astype", [x], {"dtype": "int64"}).tolist() == [-1, 1, 2**63 - 1, -(2**63), 0]
    assert evaluate_op("astype", [x], {"dtype": "uint8"}).tolist() == [0, 1, 255, 0, 0]


def test_a_load_outside_its_operand_is_zero():
    (i,) = spatial_loops((5,))
    form = Form((TensorType((3,), "float32"),), (5,), Load("float32", 0, (subtract(i, 1),)))
    assert evaluate_form(form, [values([1, 2, np.nan])]).tolist()[:3] == [0, 1, 2]
    assert evaluate_form(form, [values([1, 2, np.nan])])[4] == 0


def test_reductions_may_reuse_a_loop_or_ignore_it():
    k = variable("k", 4)
    total = reduce("add", [k], k)
    nested = reduce("maximum", [k], multiply(k, total))
    ignored = reduce("add", [k], cast(variable("i0", 2), "int64"))
    assert evaluate_form(Form((), (2,), add(add(total, nested), ignored)), []).tolist() == [24, 28]


def test_a_large_reduction_is_evaluated_in_pieces():
    left, right = np.random.default_rng(0).normal(size=(2, 256, 256))
    form = form_of("matmul", (TensorType((256, 256), "float64"),) * 2, {})
    result, peak = peak_bytes(lambda: evaluate_form(form, [left, right]))
    assert_matches(result, left @ right)
    assert peak < 8 * 256**3 / 4


def test_dead_tensors_are_freed():
    builder = GraphBuilder()
    x = y = builder.parameter("x", TensorType((1 << 18,), "float32"), "input")
    for _ in range(40):
        y = builder.apply("add", [y, x], "y")
    ones = np.ones(1 << 18, "float32")
    (first, last), peak = peak_bytes(lambda: evaluate_graph(builder.finish([x, y]), {x: ones}))
    assert (first == 1).all()
    assert (last == 41).all()
    assert peak < 4 * ones.nbytes


@pytest.mark.parametrize("index", [3, -4])
@pytest.mark.parametrize("as_loop_nest", [False, True])
def test_an_index_out_of_range_names_the_node(index, as_loop_nest):
    builder = GraphBuilder()
    operands = [builder.constant("table", values([1, 2, 3])), builder.constant("ids", values([0, index], "int64"))]
    builder.span = Span(7, 5)
    if as_loop_nest:
        form = form_of("take", tuple(operand.type for operand in operands), {"axis": 0})
        rows = builder.loop_nest(form, operands, "rows", "lookup")
    else:
        rows = builder.apply("take", operands, "rows", axis=0)
    with pytest.raises(AxiscopeError, match=r"line 7, column 5: `rows`.*out of range for an axis of size 3"):
        evaluate_graph(builder.finish([rows]), {})


def test_an_opaque_call_and_a_wrong_input_are_refused():
    builder = GraphBuilder()
    x = builder.parameter("x", TensorType((2,), "float32"), "input")
    graph = builder.finish([builder.opaque(x.type, [x], "y", "my.kernel")])
    with pytest.raises(AxiscopeError, match=r"`y`.*`my.kernel`"):
        evaluate_graph(graph, {x: values([1, 2])})
    with pytest.raises(AxiscopeError, match=r"`x`.*float32\[2\]"):
        evaluate_graph(graph, {x: values([1, 2, 3])})
