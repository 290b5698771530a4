"""Attention as one online-softmax kernel, and norms that were written out as one kernel."""

import numpy as np
import pytest

from programs import assert_right, plan, script

HEADS = """
    q = R.permute_dims(R.reshape(x, (2, {queries}, 3, 10)), axes=(0, 2, 1, 3))
    k = R.permute_dims(R.reshape(y, (2, {keys}, 3, 10)), axes=(0, 2, 3, 1))
    v = R.permute_dims(R.reshape(z, (2, {keys}, 3, 7)), axes=(0, 2, 1, 3))
    weights = R.nn.softmax(R.matmul(q, k) * 0.3 + mask, axis={axis})
    merged = R.reshape(R.permute_dims(R.matmul(weights, v), axes=(0, 2, 1, 3)), (2, {queries}, 21))
    return {result}
"""
NORM = """
    centred = x - R.mean(x, axis={axis}, keepdims=True)
    y = centred / R.sqrt(R.mean(centred * centred, axis={axis}, keepdims=True) + 1e-5) * gain
    return {result}
"""


def attention(queries=19, keys=300, axis=-1, result="merged"):
    body = HEADS.format(queries=queries, keys=keys, axis=axis, result=result)
    return script(body, x=(2, queries, 30), y=(2, keys, 30), z=(2, keys, 21), mask=(2, 1, queries, keys))


def implementations(planned):
    return [kernel["implementation"] for kernel in planned.kernels() if kernel["implementations"]]


@pytest.mark.parametrize(
    ("queries", "keys", "dtype"),
    [
        (19, 300, "float32"),
        (4, 2, "float32"),
        (64, 512, "float32"),
        (33, 20, "float16"),
        (5, 9, "float64"),
        (1, 9, "float32"),
    ],
)
def test_attention_is_one_kernel(queries, keys, dtype):
    planned = plan(attention(queries, keys).replace("float32", dtype), 1)
    assert implementations(planned) == ["online"]
    assert_right(planned)


@pytest.mark.parametrize("rule", [{"x": "S[2]"}, {"x": "S[1]"}, {"y": "S[1]"}, {"v": "S[3]"}, {"q": "S[3]"}], ids=str)
@pytest.mark.sampled(2)
def test_attention_under_any_split(rule):
    planned = plan(attention(keys=11), 2, rule)
    assert "online" in implementations(planned) or "x" not in rule
    assert_right(planned)


def test_masked_blocks_huge_scores_and_nan_are_as_in_the_reference():
    mask = np.zeros((2, 1, 19, 300), "float32")
    mask[0, 0, 0, :290] = -np.inf  # the whole first block
    mask[0, 0, 1, 5:] = -np.inf
    mask[0, 0, 2] = np.finfo("float32").min
    mask[0, 0, 3, 299], mask[0, 0, 4, 0] = 500, 500
    mask[1, 0, 0], mask[1, 0, 1, 270], mask[1, 0, 2, 3] = -np.inf, np.nan, np.inf
    report = plan(attention(), 1).check({"mask": mask})
    assert report.to_json()["matches"]
    assert np.argwhere(np.isnan(report.arrays["merged"]).any(axis=2)).tolist() == [[1, 0], [1, 1], [1, 2]]


@pytest.mark.parametrize("change", [{"axis": -2, "keys": 19}, {"result": "(merged, weights)"}], ids=str)
def test_what_only_looks_like_attention_is_left_apart(change):
    planned = plan(attention(**change), 1)
    assert "online" not in implementations(planned)
    assert_right(planned)


@pytest.mark.parametrize(("axis", "result", "count"), [(-1, "y", 1), (0, "y", 5), (-1, "(y, centred)", 2)])
def test_a_norm_along_rows_is_one_kernel(axis, result, count):
    source = script(NORM.format(axis=axis, result=result), x=(6, 70), gain=(70,))
    assert len(plan(source, 1).kernels()) == count
    for rule in ({}, {"x": "S[0]"}, {"x": "S[1]"}):
        assert_right(plan(source, 2, rule))
