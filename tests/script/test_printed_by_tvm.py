"""The files in `printed/` are the output of TVM 0.27's `IRModule.script()`, after one pass or another."""

from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from axiscope.frontends.script import read_script
from script.scripts import assert_close, floats, run

a, w, g, image = floats(4, 6), floats(6, 5), floats(6), floats(2, 4, 7, 7)
mlp = [floats(6, 8), floats(8, 20), floats(20), floats(20, 8), floats(8)]
padded = np.pad(image, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=np.nan)
folded = (a / np.sqrt((a * a).mean(1, keepdims=True) + 1e-5) * g).reshape(8, 3)
CASES = {
    "avg_pool": ([image], np.nanmean(sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2], (4, 5))),
    "concat": ([a, -a], np.hstack([a, -a, a])),
    "propagated": (mlp, (mlp[0] @ mlp[1] + mlp[2]).clip(0) @ mlp[3] + mlp[4] + mlp[0]),
    "scheduled_matmul": ([a, w], a @ w),
    "softmax_matmul": ([a, w], (np.exp(a) / np.exp(a).sum(1, keepdims=True) @ w + 1).clip(0)),
    "symbolic": ([a, g], folded[:, :1] * folded[:, 1:]),
}


def text_of(name):
    return (Path(__file__).parent / "printed" / f"{name}.relax").read_text()


@pytest.mark.parametrize("name", CASES)
def test_numbers(name):
    arrays, expected = CASES[name]
    (result,) = run(text_of(name), arrays, **({"n": 4} if name == "symbolic" else {}))
    assert_close(result, expected)


def test_propagated_placements_are_annotations():
    program = read_script(text_of("propagated"), {})
    assert program.annotations.keys() == set(program.graph.nodes)
    assert str(program.annotations[program.graph.by_name["act"]].placement) == "S[1]"
