"""An op that reduces along a split axis sends only its statistics. Each result is compared with NumPy's."""

import numpy as np
import pytest

from programs import plan, script
from sharding.lean import arrays_of, run, sent


def softmax(x):
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def rms_norm(x):
    return x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5)


CALLS = {
    "softmax": ("R.nn.softmax(x)", lambda x, w: softmax(x), ["maximum", "sum"]),
    "rms_norm": ("R.nn.rms_norm(x, w, axes=[1], epsilon=1e-5)", lambda x, w: rms_norm(x) * w, ["sum"]),
    "layer_norm": (
        "R.nn.layer_norm(x, w, w, axes=[1], epsilon=1e-5)",
        lambda x, w: rms_norm(x - x.mean(1, keepdims=True)) * w + w,
        ["sum", "sum"],
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_each_row_sends_one_number_for_each_reduction(name):
    call, reference, parts = CALLS[name]
    arrays = arrays_of(x=(4, 50), w=(50,))
    shown, got = run(f"return {call}", arrays, 4, {"x": "S[1]"})
    assert sent(shown) == [("all_reduce", part, 4 * 4 * 2 * 3 // 4) for part in parts]
    np.testing.assert_allclose(got, reference(*arrays.values()), atol=1e-5)


@pytest.mark.parametrize("name", CALLS)
def test_float16_statistics_neither_overflow_nor_are_rounded(name):
    call, reference, _ = CALLS[name]
    arrays = arrays_of("float16", x=(4, 512), w=(512,))
    arrays["x"] = arrays["x"] * np.float16(4) + np.float16(1000)
    shown, got = run(f"return {call}", arrays, 2, {"x": "S[1]"})
    assert all("part" in move for move in shown["collectives"])
    expected = reference(*(array.astype("float64") for array in arrays.values()))
    np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-4)


def test_a_device_whose_scores_are_all_masked_adds_nothing_to_a_softmax():
    arrays = arrays_of(x=(2, 64))
    arrays["x"][:, 32:] = -np.inf
    np.testing.assert_allclose(run("return R.nn.softmax(x)", arrays, 2, {"x": "S[1]"})[1], softmax(arrays["x"]), 1e-5)


@pytest.mark.parametrize(("size", "devices", "exclusive"), [(300, 1, False), (1000, 3, True), (9, 4, False)])
def test_a_running_sum_sends_only_each_devices_total(size, devices, exclusive):
    x = np.random.default_rng(0).integers(-9, 9, (2, size)).astype("float32")
    shown, got = run(f"return R.cumsum(x, axis=1, exclusive={exclusive})", {"x": x}, devices, {"x": "S[1]"})
    assert [move[:2] for move in sent(shown)] == [("all_gather", "totals")] * (devices > 1)
    assert shown["totals"]["sent_bytes"] <= 2 * 4 * (devices - 1)
    np.testing.assert_array_equal(got, x.cumsum(1) - x * exclusive)


@pytest.mark.parametrize("devices", [1, 2])
def test_a_float16_running_sum_rounds_only_its_results(devices):
    x = np.full((1, 4096), 0.1, "float16")
    got = run("return R.cumsum(x, axis=1)", {"x": x}, devices, {"x": "S[1]"})[1]
    np.testing.assert_allclose(got, x.astype("float64").cumsum(1), rtol=2**-11 * 1.01)


def test_a_running_sum_takes_linear_time():
    def flops(size):
        return plan(script("return R.cumsum(x, axis=0)", x=(size,)), 1).to_json()["totals"]["flops"]

    assert flops(1 << 20) / flops(1 << 10) < 1.1 * (1 << 10)
