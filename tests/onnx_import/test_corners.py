"""What ONNX Runtime cannot judge: ties, ops that it has only for GPUs, what a plan counts, and what is left opaque."""

import numpy as np
import pytest
from ml_dtypes import int4

import axiscope
from axiscope.errors import AxiscopeError
from axiscope.frontends.onnx import read_onnx
from axiscope.ops.reference import evaluate_graph, evaluate_op
from onnx_import.operator_cases import MS, codes, floats, integers, scales


def planned(path, **fields):
    return axiscope.plan({"program": {"path": str(path)}, **fields})


def evaluated(path, x):
    program = read_onnx(path, {})
    arrays = {node: read() for node, read in program.stored.items()}
    return evaluate_graph(program.graph, arrays | {program.graph.by_name["x"]: x})


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("k", [8, 9, 11])
def test_top_k_is_stable_and_puts_nan_beyond_infinity(k, largest, save):
    x = np.float32([[np.inf, 1, np.nan, -np.inf, 1, np.nan, np.inf, -np.inf, 0, 1, -3], [np.nan] * 11, [2] * 11])
    path = save(f"(float[3, 11] x) => (y, at) {{ y, at = TopK<largest = {largest}>(x, k) }}", k=[k])
    ranks = np.nan_to_num(x, nan=9, posinf=8, neginf=-8)
    expected = np.argsort(-ranks if largest else ranks, kind="stable")[:, :k]
    values, positions = evaluated(path, x)
    np.testing.assert_array_equal(positions, expected)
    np.testing.assert_array_equal(values, np.take_along_axis(x, expected, 1))


@pytest.mark.long
@pytest.mark.parametrize("reduction", ["none", "min"])
def test_a_large_scatter_is_sorted_and_the_last_update_wins(reduction, save):
    call = f'ScatterND<reduction = "{reduction}">(x, i, u)'
    text = f"(float[3000] x, int64[2000, 1] i, float[2000] u) => (y) {{ y = {call} }}"
    plan, arrays = planned(save(text)), {"x": floats(3000), "i": integers(2000, 1, high=999), "u": floats(2000)}
    assert len(plan.kernels()) > 10
    expected = arrays["x"].copy()
    for (row,), value in zip(arrays["i"], arrays["u"], strict=True):
        expected[row] = value if reduction == "none" else min(value, expected[row])
    with plan.build() as run:
        np.testing.assert_array_equal(run(arrays)[0], expected)
        with pytest.raises(AxiscopeError, match="out of range"):
            run(arrays | {"i": arrays["i"] + 2500})


def test_the_gradient_of_a_scatter_is_a_lookup(save):
    text = '(float[500, 4] x, int64[300, 1] i) => (y) { y = ScatterND<reduction = "add">(x, i, u) }'
    step = planned(save(text, u=floats(300, 4)), workload="train").program
    assert {len(node.form.reductions) for node in step.graph.nodes if node.is_weight_gradient and node.form} == {0}


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


X, G, B, W = floats(2, 3, 2, 4), floats(4), floats(4), floats(5, 1, 1, 4)
SKIP = floats(2, 4)


def group_norm(x):
    return standardized(x.reshape(2, 3, 2, 2, 2), (1, 2, 4)).reshape(x.shape) * G + B


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("GroupNorm<groups = 2, activation = 1>(x, g, b)", evaluate_op("nn.silu", [group_norm(X)], {})),
        ("SkipGroupNorm<groups = 2, activation = 0>(x, g, b, k, b)", group_norm(X + SKIP[:, None, None] + B)),
        ("BiasSplitGelu(x, b)", (X + B)[..., :2] * evaluate_op("nn.gelu", [(X + B)[..., 2:]], {})),
        ("BiasAdd(x, b, x)", X + B + X),
        ("NhwcConv(x, w)", X @ W[:, 0, 0].T),
    ],
    ids=lambda value: value.partition("(")[0] if isinstance(value, str) else "",
)
def test_the_fused_layers_of_diffusion_models(call, expected, save):
    path = save(f"(float[2, 3, 2, 4] x) => (y) {{ y = {MS}{call} }}", g=G, b=B, w=W, k=SKIP)
    np.testing.assert_allclose(evaluated(path, X)[0], expected, 1e-4, 1e-5)


def test_packed_queries_keys_and_values_are_those_given_apart(save):
    x, call = floats(2, 3, 2, 3, 4), f"{MS}MultiHeadAttention<num_heads = 2>"
    q, k, v = (x[:, :, :, at].reshape(2, 3, 8) for at in range(3))
    (apart,) = evaluated(save(f"(float[2, 3, 8] x) => (y) {{ y = {call}(x, k, v) }}", k=k, v=v), q)
    (packed,) = evaluated(save(f"(float[2, 3, 2, 3, 4] x) => (y) {{ y = {call}(x) }}"), x)
    (half,) = evaluated(save(f"(float[2, 3, 8] x) => (y) {{ y = {call}(x, kv) }}", kv=x[:, :, :, 1:]), q)
    np.testing.assert_allclose([packed, half], [apart, apart], 1e-6)


@pytest.mark.parametrize(
    ("body", "weights", "size"),
    [
        (
            f"y = {MS}MatMulNBits<K = 64, N = 32, block_size = 32>(x, w, s)",
            (codes(32, 2, 16, dtype="uint8"), scales(32, 2)),
            1024 + 256,
        ),
        ("v = DequantizeLinear<axis = 0>(w, s)  y = Gemm<transB = 1>(x, v)", (codes(32, 64), scales(32)), 2048 + 128),
        (
            "v = DequantizeLinear<axis = 0, block_size = 16>(w, s)  y = MatMul(x, v)",
            (integers(64, 32, high=7, dtype=int4), scales(4, 32)),
            1024 + 512,
        ),
    ],
    ids=["packed", "int8", "int4"],
)
def test_a_plan_counts_quantized_weights_as_they_are_stored(body, weights, size, save):
    path = save(f"(float[2, 64] x) => (y) {{ {body} }}", 21, w=weights[0], s=weights[1])
    totals = planned(path).to_json()["totals"]
    assert totals["weight_bytes"] == totals["memory"]["weights"] == size


def test_only_the_quantisation_ops_take_four_bits(save):
    with pytest.raises(AxiscopeError, match="4-bit elements"):
        read_onnx(save("(float[2] x) => (y) { y = Cast<to = 1>(w) }", 21, w=np.array([1, -2], int4)), {})


def test_a_quantized_model_that_rounds_the_other_way_is_checked_by_steps(save):
    """Each sum is a half in exact arithmetic, so the order of its terms decides how it rounds."""
    w = floats(256, 512)
    w[-1] = 0.5 - w[:-1].sum(0, "float64")
    text = "(float[1, 256] x) => (y) { t = MatMul(x, w)  q = QuantizeLinear(t, s)  y = DequantizeLinear(q, s) }"
    plan = planned(save(text, w=w, s=np.float32(1)), mesh={"tp": 2}, shard={"w": "S[0]"})
    report = plan.check({"x": np.ones((1, 256), "float32")}).to_json()
    assert (report["matches"], report["comparison"], report["outputs"][0]["drift"]) == (True, "steps", 1)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (f"{MS}QuickGelu<beta = 1.0>(x)", "the attribute `beta` is not supported"),
        (f"{MS}BiasGelu(x, x, x)", "its input 2 is not supported"),
        (f'{MS}FusedGemm<activation = "Novel">(x, x)', "the activation `Novel` is not supported"),
        ('Resize(x, "", s)', "its `scales` must follow from shapes and constants, but it depends on data"),
    ],
)
def test_what_a_converter_lacks_is_planned_as_opaque(call, reason, save):
    text = f"(float[2, 2] x, float[2] s) => (float[2, 2] y) {{ y = {call} }}"
    (warning,) = read_onnx(save(text), {}).diagnostics
    assert f"cannot be computed: {reason}." in warning.message


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (f'{MS}QuickGelu<alpha = "steep">(x)', "its `alpha` has the wrong type"),
        (f"{MS}BiasAdd(x, x)", "its input 2 is missing"),
        ('Einsum<equation = "ij,jk">(x)', "its equation has 2 operands, and it has 1"),
        ('Resize(x, "", "", huge)', "passes the limit of 16,777,216 entries"),
        ("TopK(x, three)", "cannot take 3 of an axis of 2"),
        ("Neg(list)", "`list` is not a tensor"),
        (
            'Loop(many, "", x) <body = turn (int64 i, bool c, float[2, 2] h) => (c, h) {}>',
            "more than 4,096 turns",
        ),
    ],
)
def test_refusals(call, message, save):
    outputs = "y, at" if call.startswith("TopK") else "y"
    text = f"(float[2, 2] x) => (y) {{ list = SequenceConstruct(x)  {outputs} = {call} }}"
    with pytest.raises(AxiscopeError, match=message):
        read_onnx(save(text, huge=[2, 2**40], three=[3], many=2**40), {})


@pytest.mark.parametrize(
    ("call", "steps"),
    [
        ("LeakyRelu(x)", "leakyrelu.less leakyrelu.multiply"),
        ("PRelu(x, s)", "prelu.less prelu.multiply"),
        ("Elu(x)", "elu.less elu.exp elu.subtract elu.multiply"),
        ("InstanceNormalization(x, s, s)", "instancenormalization.sqrt instancenormalization.divide"),
    ],
)
def test_a_stored_rule_on_a_step_that_a_release_had_still_applies(call, steps, save):
    path = save(f"(float[2, 3, 3] x, float[3] s) => (y) {{ y = {call} }}")
    for step in steps.split():
        assert planned(path, mesh={"d": 2}, shard={step: "S[0]"}).to_json()["tensors"]["x"]["placement"] == "S[0]"
