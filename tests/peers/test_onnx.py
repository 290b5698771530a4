"""ONNX's checker accepts an annotated model, and ONNX Runtime, which ignores the annotations, runs it as before."""

import numpy as np
import onnx
import onnxruntime
import pytest

import axiscope
from export.plans import BERT
from peers.cases import values_of


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"mesh": {"tp": 3}},
        {"mesh": {"dp": 2, "tp": 2}, "shard": {"input_ids": "S[0], R", "*.query.weight": "R, S[1]"}},
    ],
)
def test_an_exported_model_is_valid_and_gives_the_same_numbers(fields):
    plan = axiscope.plan(BERT | fields)
    content, values = plan.export("onnx"), values_of(plan)
    onnx.checker.check_model(content, full_check=True)
    inputs = {name: values[name] for name in plan.to_json()["inputs"]}
    after, before = (
        onnxruntime.InferenceSession(model).run(None, inputs) for model in (content, BERT["program"]["path"])
    )
    np.testing.assert_array_equal(after[0], before[0])
