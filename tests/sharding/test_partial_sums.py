"""Partial sums travel through linear ops and no others. Each result is compared with NumPy's."""

import numpy as np
import pytest

from sharding.lean import arrays_of, run, sent

ARRAYS = arrays_of(x=(4, 12), u=(12, 8), v=(12, 8), c=(4, 8))
X, U, V, C = (array.astype("float64") for array in ARRAYS.values())
A, B = X @ U, X @ V
TWO_SUMS = "a = R.matmul(x, u)\nb = R.matmul(x, v)\n"


def partial_tensors(shown):
    return [name for name, tensor in shown["tensors"].items() if "P" in tensor["placement"]]


@pytest.mark.parametrize(
    ("rest", "expected", "left_partial", "reduced"),
    [
        ("y = a + b", A + B, ["a", "b"], ["y"]),
        ("s = c - a\ny = s * c + b", (C - A) * C + B, None, ["y"]),
        ("y = R.mean(a, axis=1)", A.mean(1), ["a"], ["y"]),
        ("m = R.maximum(a, b)\ny = R.sum(m)", np.maximum(A, B).sum(), [], ["a", "b"]),
        ("y = R.max(a, axis=1)", A.max(1), [], ["a"]),
        ("m = a * b\ny = R.sum(m)", (A * B).sum(), None, None),
        ("m = a * a\ny = R.sum(m)", (A * A).sum(), [], ["a"]),
        ("m = c / a\ny = R.sum(m, axis=1)", (C / A).sum(1), [], ["a"]),
        ("i = R.astype(a, 'int32')\ny = R.sum(i)", A.astype("int32").sum(), [], ["a"]),
    ],
    ids=["sum", "affine", "mean", "maximum", "max", "product", "square", "quotient", "integers"],
)
def test_terms_pass_only_through_linear_ops(rest, expected, left_partial, reduced):
    shown, got = run(f"{TWO_SUMS}{rest}\nreturn y", ARRAYS, 3, {"x": "S[1]"})
    np.testing.assert_allclose(got, expected, rtol=2e-4, atol=1e-5)
    if reduced is None:  # one factor is finished, and the product is linear in the other
        assert len({"a", "b"} & {*partial_tensors(shown)}) == 1
    else:
        assert [tensor for _, tensor, _ in sent(shown)] == reduced
    assert left_partial in (None, partial_tensors(shown))


@pytest.mark.parametrize(("mesh", "placement"), [({"a": 4}, "S[1]"), ({"a": 2, "b": 3}, "S[1], S[1]")], ids=str)
def test_a_copy_that_is_added_to_the_terms_counts_once(mesh, placement):
    body = f"{TWO_SUMS}s = a + c\nt = s + R.const(100.0)\ny = t + b\nreturn y"
    shown, got = run(body, ARRAYS, mesh, {"x": placement})
    assert partial_tensors(shown) == ["a", "b", "s", "t"]
    np.testing.assert_allclose(got, A + C + 100 + B, rtol=1e-5)


def test_a_narrowing_cast_halves_what_is_sent_and_rounds_only_the_total():
    arrays = {"x": np.full((4, 8), 300, "float32"), "u": np.full((8, 4), 300, "float32")}
    arrays["u"][4:], arrays["u"][7] = -300, -299
    shown, got = run("a = R.matmul(x, u)\ny = R.astype(a, 'float16')\nreturn y", arrays, 2, {"x": "S[1]"})
    assert sent(shown) == [("all_reduce", "y", 4 * 4 * 2)]
    np.testing.assert_array_equal(got, np.full((4, 4), 300, "float16"), strict=True)


def test_a_rule_finishes_a_sum_where_it_stands():
    shown, got = run(f"{TWO_SUMS}y = a + b\nreturn y", ARRAYS, 2, {"x": "S[1]", "a": "R", "b": "R"})
    assert [tensor for _, tensor, _ in sent(shown)] == ["a", "b"]
    np.testing.assert_allclose(got, A + B, atol=1e-5)


def test_the_reason_says_why_the_reduction_stands_where_it_does():
    shown, _ = run(f"{TWO_SUMS}s = a + b\ny = R.nn.relu(s)\nreturn y", ARRAYS, 2, {"x": "S[1]"})
    assert [move["why"] for move in shown["collectives"]] == [
        "Each device has a partial sum of `a` and `b`, from an axis that is split on tp. The ops from there to `s` are "
        "linear, so they work on those terms, and one reduction here finishes them all. It cannot wait, because `y` is "
        "not linear in it."
    ]
