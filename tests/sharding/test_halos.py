"""Neighbours exchange only what they lack. Each result is compared with NumPy's."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from sharding.lean import arrays_of, run, sent


@pytest.mark.parametrize(
    ("width", "stride", "padding", "devices", "borders"),
    [(3, 1, 1, 4, 2), (5, 1, 2, 2, 2), (3, 2, 1, 3, 1), (15, 1, 7, 4, 13)],
    ids=["same", "wide", "strided", "past the neighbour"],
)
def test_a_convolution_fetches_only_the_borders(width, stride, padding, devices, borders):
    arrays = arrays_of(x=(1, 2, 24), w=(3, 2, width))
    call = f"return R.nn.conv1d(x, w, strides={stride}, padding={padding})"
    shown, got = run(call, arrays, devices, {"x": "S[2]", "w": "R"})
    assert sent(shown) == [("permute", "borders", borders * 2 * 4)]
    windows = sliding_window_view(np.pad(arrays["x"], [(0, 0), (0, 0), (padding, padding)]), width, 2)[:, :, ::stride]
    np.testing.assert_allclose(got, np.einsum("nchk,ock->noh", windows, arrays["w"]), atol=1e-5)


def test_a_maximum_pool_sees_no_padding_at_a_devices_border():
    x = -1 - np.abs(arrays_of(x=(1, 1, 12, 12))["x"])
    shown, got = run("return R.nn.max_pool2d(x, (3, 3), padding=1)", {"x": x}, {"a": 2, "b": 2}, {"x": "S[2], S[3]"})
    assert {part for _, part, _ in sent(shown)} == {"borders"}
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    np.testing.assert_array_equal(got, sliding_window_view(padded, (3, 3), (2, 3)).max((4, 5)))


def test_a_roll_sends_the_rows_that_change_hands():
    arrays = arrays_of(x=(16, 5))
    body = "y = R.concat((R.strided_slice(x, [0], [2], [16]), R.strided_slice(x, [0], [0], [2])))\nreturn y"
    shown, got = run(body, arrays, 4, {"x": "S[0]", "y": "S[0]"})
    assert shown["totals"]["sent_bytes"] == 2 * 5 * 4
    np.testing.assert_array_equal(got, np.roll(arrays["x"], -2, 0))
