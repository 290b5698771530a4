"""Results that depend on where a kernel rounds, against float64."""

import numpy as np
import pytest

import axiscope
from axiscope.frontends.huggingface import forms
from axiscope.ir.builder import GraphBuilder
from axiscope.ir.graph import Program
from axiscope.ir.printer import print_program
from axiscope.ir.types import TensorType
from axiscope.runtime.inputs import generate_input, index_limits
from programs import plan, plan_graph, script
from random_placements import SAVINGS, lean_seed, random_plan


def run_float16(call, shard, **arrays):
    source = script(f"return {call}", **{name: array.shape for name, array in arrays.items()})
    with plan(source.replace("float32", "float16"), 2, shard).build() as run:
        return run(arrays)[0]


def test_equal_products_cancel_exactly():
    x = np.random.default_rng(0).standard_normal(99, np.float32)
    with plan(script("return x * x - w * w", x=(99,), w=(99,))).build() as run:
        assert not run({"x": x, "w": x})[0].any()


@pytest.mark.parametrize("shard", [{}, {"x": "S[2]"}])
def test_one_outlier_does_not_overflow_float16_statistics(shard):
    x = np.random.default_rng(0).standard_normal((1, 4, 64)).astype("float16")
    x[0, 3, 63] = 300
    wide, ones = x.astype("float64"), np.ones(4, "float16")
    np.testing.assert_allclose(run_float16("R.variance(x)", shard, x=x), wide.var(), rtol=2e-3)
    normed = run_float16("R.nn.group_norm(x, g, g, 1, 1, [2])", shard, x=x, g=ones)
    np.testing.assert_allclose(normed, (wide - wide.mean()) / wide.std() + 1, rtol=2e-3)


@pytest.mark.parametrize("shard", [{}, {"q": "S[3]"}])
def test_attention_scores_do_not_overflow_float16(shard):
    q = np.full((1, 2, 1, 64), 40, "float16")
    np.testing.assert_array_equal(run_float16("R.nn.attention(q, q, q)", shard, q=q), q)


@pytest.mark.parametrize("target", ["llvm", "blas", "vulkan"])
@pytest.mark.parametrize(
    ("mesh", "shard"),
    [
        ({"a": 2}, {"x": "S[1]"}),
        ({"a": 2}, {"x": "S[1]", "y": "S[0]"}),
        ({"a": 2, "b": 2}, {"x": "S[1], S[1]", "y": "S[0], R"}),
        ({"a": 2, "b": 2}, {"x": "S[1], R", "w": "S[0], R", "y": "R, S[1]"}),
    ],
    ids=["all_reduce", "reduce_scatter", "both", "sliced_first"],
)
def test_terms_may_pass_float16_where_their_total_does_not(mesh, shard, target):
    x, w = np.full((4, 8), 300, "float16"), np.full((8, 4), 300, "float16")
    w[4:], w[7] = -300, -299
    source = script("y = R.matmul(x, w)\nreturn y", x=x.shape, w=w.shape).replace("float32", "float16")
    with plan(source, mesh, shard, devices={"op:matmul": target}).build() as run:
        np.testing.assert_array_equal(run({"x": x, "w": w})[0], np.full((4, 4), 300, "float16"), strict=True)


@pytest.mark.parametrize(
    ("call", "values", "total"),
    [
        ("R.sum(x)", [6e4, 6e4, -6e4, -5e4], 6e4 - np.float16(5e4)),
        ("R.prod(x)", [512, 512, 2**-9, 2**-8], 2),
        ("R.prod(x)", [512, 512, 0, 1], 0),
        ("R.max(x)", [1, 2, 4, 3], 4),
    ],
)
def test_the_terms_of_any_reduction_may(call, values, total):
    assert run_float16(call, {"x": "S[0]"}, x=np.array(values, "float16")) == total


def test_a_decoders_attention_kernel_scales_its_scores_before_any_rounding():
    types = [TensorType((1, 8, 2, 64), "float16")] * 2
    builder = GraphBuilder()
    q, k, v = (builder.parameter(name, types[0], "input") for name in "qkv")
    scores = builder.loop_nest(forms.scores(*types, 0.125), [q, k], "scores", "scores")
    weights = builder.apply("nn.softmax", [scores], "weights", axis=3)
    graph = builder.finish([builder.loop_nest(forms.context(weights.type, q.type), [weights, v], "y", "context")])
    with plan_graph(graph).build() as run:
        assert run.kernel_count == 1
        np.testing.assert_array_equal(run(dict.fromkeys("qkv", np.full(q.type.shape, 40, "float16")))[0], 40)


@pytest.mark.parametrize("target", ["llvm", "vulkan"])
@pytest.mark.parametrize(
    ("body", "value", "shard", "expected"),
    [
        ("z = R.matmul(x, w)\nreturn z * R.const(0.125, 'float16')", 40, {"x": "S[1]"}, 12800),
        ("z = R.matmul(x, w)\nreturn z * R.const(0.125, 'float16')", 40, {"x": "S[1]", "z": "S[0]"}, 12800),
        ("z = R.sum(x)\nreturn z / R.const(256, 'float16')", 300, {"x": "S[0]"}, 300),
        ("z = R.mean(R.astype(x, 'float16'), axis=1)\nreturn z", 3000, {"x": "S[1]"}, 3000),
        ("z = x * x\nreturn R.sqrt(z)", 300, {"x": "S[0]", "z": "S[1]"}, 300),
        ("z = x * x\nt = R.permute_dims(z)\nreturn R.sqrt(t)", 300, {"x": "S[0]", "t": "S[0]"}, 300),
    ],
)
def test_an_exchange_does_not_round_what_one_device_would_fuse(body, value, shard, expected, target):
    source = script(body, x=(4, 64), w=(64, 8)).replace("float32", "float16")
    inputs = {"x": np.full((4, 64), value, "float16"), "w": np.full((64, 8), value, "float16")}
    for mesh, rules in ((1, {}), (2, shard)):
        report = plan(source, mesh, rules, devices={"*": target}).check(inputs)
        assert report.to_json()["matches"]
        (result,) = report.arrays.values()
        assert result.dtype == "float16" and (result == expected).all()


@pytest.mark.parametrize("engine", ["local", "mpi"])
def test_a_written_out_norm_over_a_split_axis_keeps_its_squares_wide(engine):
    body = "square = x * x\nreturn x * R.rsqrt(R.mean(square, axis=1, keepdims=True))"
    source = script(body, x=(4, 64)).replace("float32", "float16")
    report = plan(source, 2, {"x": "S[1]"}, engine=engine).check({"x": np.full((4, 64), 300, "float16")})
    assert report.to_json()["matches"] and "overflows" in report.to_json()["notes"][0]
    assert (next(iter(report.arrays.values())) == 1).all()


@pytest.mark.sampled(8)
@pytest.mark.parametrize("seed", range(64))
def test_a_random_float16_plan_is_finite_wherever_one_device_is(seed):
    assert_finite_in_float16(seed)


@pytest.mark.sampled(12)
@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("number", range(8))
def test_so_is_one_with_statistics_partial_sums_or_halos(saving, number):
    assert_finite_in_float16(lean_seed(saving, number))


@pytest.mark.sampled(12)
@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("number", range(8))
def test_such_a_plan_passes_its_check_in_bfloat16(saving, number):
    source = random_plan(lean_seed(saving, number))[0].passes()[0]["script"].replace("float32", "bfloat16")
    assert axiscope.plan({"program": {"source": source}}).check().to_json()["matches"]


def assert_finite_in_float16(seed):
    planned, graph, _, _ = random_plan(seed)
    sources = planned.passes()[0]["script"], print_program(Program(graph, (), {}))
    sharded, whole = (axiscope.plan({"program": {"source": each.replace("float32", "float16")}}) for each in sources)
    assert sharded.check().to_json()["matches"]
    given, limits = whole.program.graph, index_limits(whole.program.graph)
    inputs = {node.name: generate_input(given, node, limits) for node in whole.program.parameters}
    inputs = {name: array * np.float16(300) if array.dtype == "float16" else array for name, array in inputs.items()}
    with sharded.build() as split, whole.build() as single:
        for got, expected in zip(split(inputs), single(inputs), strict=True):
            assert np.isfinite(got)[np.isfinite(expected)].all()
