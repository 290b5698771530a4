"""Results that depend on where a kernel rounds, against float64."""

import numpy as np
import pytest

from programs import plan, script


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
