"""The search over rules prices the step that the request asks for."""

import pytest

import axiscope
from axiscope.api.searching import find_plans
from programs import script

MLP = script(
    "h = R.nn.relu(R.matmul(x, up))\ny = R.matmul(h, down)\nreturn y", x=(4096, 64), up=(64, 256), down=(256, 64)
)
CONFIG = {
    "model_type": "llama",
    "hidden_size": 512,
    "intermediate_size": 512,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "num_hidden_layers": 1,
    "vocab_size": 100,
}


def test_a_training_steps_figures_count_its_gradients_and_its_optimizer():
    request = {"program": {"source": MLP}, "mesh": {"d": 2}, "workload": "train"}
    report = find_plans(request)
    totals, best = axiscope.plan(report["request"]).to_json()["totals"], report["points"][report["best"]]
    assert (best["seconds"], best["peak_bytes"]) == (totals["seconds"], totals["peak_bytes"])
    assert totals["memory"]["optimizer"] > 0
    with pytest.raises(axiscope.AxiscopeError, match="No plan fits"):
        axiscope.search(request, memory_limit=min(point["peak_bytes"] for point in report["points"]) - 1)


@pytest.mark.long
def test_one_long_sequence_with_one_key_head_splits_its_cache_by_tokens():
    request = {"program": {"config": CONFIG}, "workload": "decode", "dims": {"context": 1 << 20}, "mesh": {"d": 2}}
    tensors = axiscope.plan(axiscope.search(request)).to_json()["tensors"]
    assert tensors["model.layers.0.self_attn.key_cache"]["placement"] == "S[1]"
