"""Every op's gradient is that of finite differences in float64, and any placements give the unsharded one."""

import zlib

import numpy as np
import pytest

import axiscope
from axiscope.api.loading import load_program
from axiscope.api.request import ProgramSource
from axiscope.ir.builder import GraphBuilder
from axiscope.ir.graph import Program
from axiscope.ir.types import FLOATS, TensorType
from axiscope.ops import OPS
from axiscope.ops.reference.operations import evaluate_op
from op_cases import CASES
from passes.test_attention import SPELLINGS, source
from programs import plan, script
from random_placements import FIRST_LEAN_SEED
from training.gradients import assert_as_finite_differences, check_seed, derived, step_of

FLAT = {"floor", "ceil", "round", "floor_divide", "top_k_mask", "merge_runs", "checked_positions"}
DOMAINS = {
    **dict.fromkeys(("log", "sqrt", "rsqrt", "power"), (0.3, 2)),
    **dict.fromkeys(("tan", "asin", "acos", "atanh", "log1p"), (-0.9, 0.9)),
    "acosh": (1.1, 3),
}


def has_slope(case):
    if not any(array.dtype.name in FLOATS for array in case.arrays) or not all(array.size for array in case.arrays):
        return False
    if case.op in (*FLAT, "grad.no_grad") or case.attributes.get("dtype", "float64") != "float64":
        return False
    result = evaluate_op(case.op, case.arrays, case.attributes)
    return result.dtype.name in FLOATS and result.any()


SLOPED = list(
    {
        (case.op, *(a.shape for a in case.arrays), str(case.attributes)): case for case in CASES if has_slope(case)
    }.values()
)


@pytest.mark.parametrize("case", SLOPED, ids=lambda case: case.id)
def test_each_op_against_finite_differences(case):
    """The result is weighted at random, since the mean square of a softmax or a norm would hide mistakes."""
    builder, chance, arrays = GraphBuilder(), np.random.default_rng(zlib.crc32(case.id.encode())), {}
    for number, array in enumerate(case.arrays):
        if is_float := array.dtype.name in FLOATS:
            array = np.asarray(chance.uniform(*DOMAINS.get(case.op, (-2, 2)), array.shape))
        type = TensorType(array.shape, array.dtype.name)
        arrays[builder.parameter(f"x{number}", type, "weight" if is_float else "input")] = array
    result = builder.apply(case.op, list(arrays), "y", **case.attributes)
    weights = builder.constant("weights", np.asarray(chance.standard_normal(result.type.shape)))
    shifted = builder.apply("add", [result, weights], "shifted")
    assert_as_finite_differences(step_of(Program(builder.finish([shifted]))), arrays)


def test_those_cases_cover_every_op_that_has_a_slope():
    flat = {op for op in OPS if op.startswith(("logical", "bitwise", "less", "greater"))} | FLAT
    assert set(OPS) - flat - {case.op for case in SLOPED} <= {
        "equal",
        "not_equal",
        "isnan",
        "full",
        "arange",
        "astype",
        "grad.no_grad",
    }


def in_float64(text):
    text = text.replace("float32", "float64").replace("def main(", 'def main(unused: R.Tensor((1,), "float64"), ')
    program = load_program(
        ProgramSource(source=text.replace("0.0)", '0.0, "float64")').replace("-1e9)", '-1e9, "float64")')), {}
    )
    chance = np.random.default_rng(0)
    return step_of(program), {node: chance.standard_normal(node.type.shape) for node in program.parameters}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_attention_against_finite_differences(spelling):
    step, arrays = in_float64(source(spelling))
    assert sum(node.op == "nn.attention_backward" for node in step.graph.nodes) == 4
    assert_as_finite_differences(step, arrays)


@pytest.mark.parametrize(("queries", "heads", "groups"), [(5, 6, 2), (1, 4, 2), (3, 8, 1)])
def test_grouped_attention_against_finite_differences(queries, heads, groups):
    body = 'y = R.nn.attention(q, k, v, causal_mask="BottomRight")\nreturn y'
    assert_as_finite_differences(
        *in_float64(script(body, q=(2, queries, heads, 4), k=(2, 7, groups, 4), v=(2, 7, groups, 3)))
    )


def test_a_loop_nest_against_finite_differences():
    text = axiscope.plan({"program": {"example": "loop_nest"}}).program.source
    program = load_program(ProgramSource(source=text.replace("float32", "float64")), {})
    chance = np.random.default_rng(0)
    arrays = {node: chance.standard_normal(node.type.shape) for node in program.parameters}
    assert_as_finite_differences(step_of(program), arrays)


@pytest.mark.parametrize(
    ("body", "values", "expected"),
    [
        ("R.sigmoid(w)", [-200, 0, 200], [0, 0.25, 0]),
        ("R.nn.silu(w)", [-200, 0, 200], [0, 0.5, 1]),
        ("R.nn.softplus(w)", [-200, 0, 200], [0, 0.5, 1]),
        ("R.nn.relu(w)", [-1, 0, 1], [0, 0, 1]),
        ("R.max(w)", [2, 1, 2], [0.5, 0, 0.5]),
        ("R.prod(w)", [2, 0, 3], [0, 6, 0]),
        ("R.prod(w)", [2, 0, 0], [0, 0, 0]),
    ],
)
def test_the_corners_have_pytorchs_values(body, values, expected):
    step = plan(script(f"y = R.sum({body})\nreturn y", x=(1,), w=(3,)), 1, workload="train").program
    (gradient,) = derived(step, {node: np.float32(values)[: node.type.size] for node in step.parameters}).values()
    np.testing.assert_allclose(gradient, expected, atol=1e-7)


@pytest.mark.parametrize("first", [*range(-24, 150, 6), *range(FIRST_LEAN_SEED, FIRST_LEAN_SEED + 60, 6)])
@pytest.mark.sampled(18)
def test_random_graphs_under_random_placements(first):
    assert any([check_seed(seed) for seed in range(first, first + 6)])  # noqa: C419
