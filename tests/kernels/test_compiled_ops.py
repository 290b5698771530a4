"""Every op, compiled, against its NumPy reference."""

import math

import numpy as np
import pytest

from axiscope.ops.reference import evaluate_op
from op_cases import CASES, assert_matches
from programs import plan, plan_graph, script, single_op


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
@pytest.mark.sampled(2)
def test_op_matches_its_reference(case):
    graph, inputs = single_op(case)
    with plan_graph(graph).build() as run:
        assert_matches(run(inputs)[0], evaluate_op(case.op, case.arrays, case.attributes))


@pytest.mark.parametrize(
    ("op", "exact", "limit"), [("exp", np.exp, 86), ("tanh", np.tanh, 12), ("erf", np.vectorize(math.erf), 6)]
)
def test_approximations_are_within_a_millionth(op, exact, limit):
    x = np.concatenate([np.linspace(-limit, limit, 100_000), np.geomspace(1e-30, 1, 1001)]).astype("float32")
    with plan(script(f"return R.{op}(x)", x=x.shape), 1).build() as run:
        np.testing.assert_allclose(run({"x": x})[0], exact(x.astype("float64")), rtol=1e-6)


def test_approximations_at_the_ends():
    x = np.array([-np.inf, -200, -0.0, 88.7, 88.8, 1e30, np.inf, np.nan], "float32")
    with plan(script("return (R.exp(x), R.tanh(x), R.erf(x))", x=x.shape), 1).build() as run:
        exp, tanh, erf = run({"x": x})
    np.testing.assert_allclose(exp, [0, 0, 1, math.exp(x[3]), np.inf, np.inf, np.inf, np.nan], rtol=1e-6)
    for saturating in (tanh, erf):
        np.testing.assert_array_equal(saturating, [-1, -1, 0, 1, 1, 1, 1, np.nan])
