"""Attention and RotaryEmbedding under sharding. Their conformance cases cover what they compute."""

import numpy as np
import onnx
import onnx.reference
import pytest

import axiscope
from axiscope.errors import AxiscopeError
from axiscope.frontends.onnx import read_onnx

PACKED = """
    q1 = RotaryEmbedding<num_heads = 8, {rotary}>(q, cos, sin, positions)
    k1 = RotaryEmbedding<num_heads = {groups}, {rotary}>(k, cos, sin, positions)
    mixed, keys, values = Attention<q_num_heads = 8, kv_num_heads = {groups}, is_causal = 1, softcap = 9.0>(
        q1, k1, v, mask, old_keys, old_values)
"""
BY_HEAD = """
    q0 = Reshape(q, split)  k0 = Reshape(k, split)  v0 = Reshape(v, split)
    q1 = Transpose<perm = [0, 2, 1, 3]>(q0)  k1 = Transpose<perm = [0, 2, 1, 3]>(k0)
    v1 = Transpose<perm = [0, 2, 1, 3]>(v0)
    q2 = RotaryEmbedding<{rotary}>(q1, cos, sin, positions)  k2 = RotaryEmbedding<{rotary}>(k1, cos, sin, positions)
    a, keys, values = Attention<is_causal = 1>(q2, k2, v1, mask, old_keys, old_values)
    b = Transpose<perm = [0, 2, 1, 3]>(a)  mixed = Reshape(b, merge)
"""


@pytest.mark.parametrize(
    ("body", "groups", "interleaved", "width", "mesh"),
    [
        (PACKED, 8, 0, 8, {"tp": 4}),
        (PACKED, 2, 1, 4, {"dp": 2, "tp": 2}),
        (BY_HEAD, 4, 0, 4, {"tp": 2}),
        (BY_HEAD, 8, 1, 8, {"tp": 3}),
    ],
    ids=["packed", "packed-groups", "groups", "uneven"],
)
@pytest.mark.sampled(2)
def test_a_layer_shards_by_heads_with_one_all_reduce(body, groups, interleaved, width, mesh, save):
    random = np.random.default_rng(0)

    def normal(*shape):
        return (random.normal(size=shape) * 0.5).astype("float32")

    cache = f"float[2, {groups}, 3, 8]"
    text = f"""(float[2, 5, 12] x, int64[2, 5] positions, bool[2, 1, 5, 8] mask, {cache} old_keys, {cache} old_values)
        => (y, keys, values) {{
        n = RMSNormalization(x, gain)  q = MatMul(n, wq)  k = MatMul(n, wk)  v = MatMul(n, wv)
        {body.format(groups=groups, rotary=f"interleaved = {interleaved}, rotary_embedding_dim = {width}")}
        y = MatMul(mixed, wo)
    }}"""
    weights = {"wq": normal(12, 64), "wk": normal(12, groups * 8), "wv": normal(12, groups * 8), "wo": normal(64, 12)}
    tables = {"gain": normal(12), "cos": normal(9, width // 2), "sin": normal(9, width // 2)}
    path = save(text, 23, **weights, **tables, split=[0, 0, -1, 8], merge=[0, 0, -1])
    shard = {"wq": "R, S[1]", "x": "S[0], R"} if "dp" in mesh else {"wq": "S[1]"}
    plan = axiscope.plan({"program": {"path": str(path)}, "mesh": mesh, "shard": shard})
    document = plan.to_json()
    assert [collective["kind"] for collective in document["collectives"]] == ["all_reduce"]
    for name, placement in {"wk": "S[1]", "wv": "S[1]", "wo": "S[0]", "old_keys": "S[1]", "values": "S[1]"}.items():
        assert document["tensors"][name]["placement"].endswith(placement), name

    inputs = {"x": normal(2, 5, 12), "old_keys": normal(2, groups, 3, 8), "old_values": normal(2, groups, 3, 8)}
    inputs |= {"positions": random.integers(0, 9, (2, 5)), "mask": random.random((2, 1, 5, 8)) < 0.7}
    inputs["mask"][1, 0, 2] = False  # a query that sees nothing
    with plan.build(threads=1) as run:
        for ours, theirs in zip(
            run(inputs), onnx.reference.ReferenceEvaluator(str(path)).run(None, inputs), strict=True
        ):
            np.testing.assert_allclose(ours, theirs, 1e-4, 1e-5)


def padded(save, seq):
    inputs = ", ".join(f"float[2, 2, {seq}, 4] {name}" for name in "qkv")
    text = f"({inputs}, bool[2, 1, 1, {seq}] mask) => (y) {{ y = Attention<is_causal = 1>(q, k, v, mask) }}"
    return {"program": {"path": str(save(text, 23))}}


def test_a_padding_mask_is_never_spread_over_the_queries(save):
    seq = 32768
    totals = axiscope.plan(padded(save, seq)).to_json()["totals"]
    assert totals["peak_bytes"] < 5 * 64 * seq  # q, k, v and y
    assert totals["flops"] == pytest.approx(2 * 4 * seq * seq / 2 * 8, rel=1e-3)


@pytest.mark.parametrize("axis", [2, 3])
def test_a_query_that_sees_only_padding_gives_zeros_and_nan_stays(axis, save):
    q, k, v = np.random.default_rng(0).standard_normal((3, 2, 2, 9, 4), "float32")
    q[1, 0, 4] = np.nan
    mask = (np.arange(9) >= np.array([[5], [0]]))[:, None, None]
    powers = np.exp(q @ k.mT / 2) * (mask & np.tri(9, dtype=bool))
    expected = powers / np.maximum(powers.sum(axis=3, keepdims=True), 1e-30) @ v
    request = padded(save, 9) | {"mesh": {"cp": 3}, "shard": {"*softmax": f"S[{axis}]"}}
    with axiscope.plan(request).build(threads=1) as run:
        np.testing.assert_allclose(run({"q": q, "k": k, "v": v, "mask": mask})[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("Attention(packed, packed, packed)", "needs a number of heads"),
        ("Attention(x, packed, packed)", "differ in rank"),
        ("Attention(x, three, three)", "do not fit"),
        ('Attention(x, x, x, "", x)', "must come together"),
        ("Attention<scale = -1.0>(x, x, x)", "must be positive"),
        ("Attention(x, x, x, column)", "repeated or padded"),
        ("Attention(x, x, x, packed)", "does not fit 5 keys"),
        ("Attention<qk_matmul_output_mode = 4>(x, x, x)", "`qk_matmul_output_mode` = 4"),
        ("RotaryEmbedding<rotary_embedding_dim = 3>(x, packed, packed)", "cannot be rotated in pairs"),
        ("RotaryEmbedding(x, packed, packed)", r", for 6 features"),
    ],
)
def test_refusals(call, message, save):
    inputs = "float[2, 4, 5, 6] x, float[2, 3, 5, 6] three, float[2, 5, 24] packed, float[5, 1] column"
    with pytest.raises(AxiscopeError, match=message):
        read_onnx(save(f"({inputs}) => (y) {{ y = {call} }}", 23), {})
