"""Which ops share a kernel."""

import pytest

import axiscope
from programs import assert_right, plan, script


def fused(planned):
    return [kernel["ops"] for kernel in planned.kernels() if not kernel["name"].endswith("(pack)")]


def test_a_tail_joins_its_reduction_but_never_crosses_a_collective():
    assert fused(axiscope.plan({"program": {"example": "mlp"}})) == [["up", "biased", "act"], ["down"], ["y"]]
    whole = axiscope.plan({"program": {"example": "mlp"}, "shard": {}, "mesh": {"tp": 1}})
    assert fused(whole) == [["up", "biased", "act"], ["down", "y"]]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("t = R.permute_dims(w)\ny = R.matmul(x, t)", [["t", "y"]]),
        ("e = R.exp(w)\nt = R.permute_dims(e)\ny = R.matmul(x, t)", [["e"], ["t", "y"]]),
        ("a = R.exp(x)\nb = R.tanh(a)\nc = a * b\ny = R.reshape(c, (60,))", [["a", "b", "c", "y"]]),
        ("dead = R.exp(w)\ny = R.tanh(x)", [["y"]]),
        ("m = R.max(x, axis=[1], keepdims=True)\ny = x - m", [["m", "y"]]),
        ("m = R.max(x, axis=[0], keepdims=True)\ny = x - m", [["m"], ["y"]]),
    ],
)
def test_views_fold_and_work_is_not_repeated(body, expected):
    planned = plan(script(f"{body}\nreturn y", x=(6, 10), w=(7, 10)), 1)
    assert fused(planned) == expected
    assert_right(planned)


def test_padding_stays_zero_when_its_source_is_folded_in():
    assert_right(
        plan(script("return R.nn.conv1d(R.permute_dims(x, [0, 2, 1]), w, padding=2)", x=(1, 5, 3), w=(2, 3, 3)), 1)
    )


def test_a_long_chain_of_shared_tensors_compiles_quickly():
    steps = "x = R.tanh(x + R.permute_dims(x)) * x\n" * 60
    planned = plan(script(f"{steps}return x", x=(5, 5)), 1)
    assert max(len(kernel["code"]["llvm"]) for kernel in planned.kernels()) < 1_000_000
    assert_right(planned)


def test_a_product_of_a_tensor_with_itself_is_tiled():
    planned = plan(script("return R.matmul(x, R.permute_dims(x))", x=(40, 30)), 1)
    assert planned.kernels()[-1]["implementation"] == "tiled"
    assert_right(planned)


@pytest.mark.parametrize("rule", [{}, {"w": "S[1]"}, {"y": "S[0]"}, {"y": "S[1]"}], ids=str)
def test_a_tail_fuses_through_a_reshape_that_keeps_the_rows(rule):
    source = script("y = R.tanh(R.reshape(R.matmul(x, w), (2, 6, 10)))\nreturn y", x=(12, 7), w=(7, 10))
    assert sum(bool(kernel["implementations"]) for kernel in plan(source, 1).kernels()) == 1
    assert_right(plan(source, 2, rule))
