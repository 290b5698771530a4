"""Constant folding is bounded in time and in memory."""

import numpy as np
import pytest

from axiscope.errors import AxiscopeError
from axiscope.frontends.onnx import read_onnx
from axiscope.passes import folding

TABLE = np.arange(100).reshape(10, 10)


@pytest.mark.parametrize(("limit", "value"), [("MAX_FOLDING_STEPS", 1500), ("MAX_FOLDED_BYTES", 800)])
def test_past_a_budget_large_results_are_left_to_kernels(limit, value, save, agrees, monkeypatch):
    path = save("(int64[10] x) => (y) { a = MatMul(t, t)  b = MatMul(a, t)  y = Add(x, b) }", t=TABLE)
    assert [node.op for node in agrees(path).graph.with_role("activation")] == ["add"]
    monkeypatch.setattr(folding, limit, value)
    assert [node.op for node in agrees(path).graph.with_role("activation")] == ["matmul", "add"]


def test_what_could_be_a_shape_is_refused_instead(save, monkeypatch):
    monkeypatch.setattr(folding, "MAX_FOLDING_STEPS", 150)
    path = save("(int64[10] x) => (y) { a = ReduceMax(t)  b = ReduceMin(t)  y = Max(x, a, b) }", t=TABLE)
    with pytest.raises(AxiscopeError, match="limit of 150 steps"):
        read_onnx(path, {})
